import json
import os
import struct
import subprocess
import sys
from pathlib import Path

import pandas as pd

from benchmarks.sites.deployment import WITHOUT_NETWORK
from rescind.flows.erase import erase_flow
from rescind.flows.init import init
from rescind.flows.sites import add_site, init_coordinator, init_site
from rescind.flows.train import train_flow
from rescind.service.receipts import check_ledger, checked_receipt
from rescind.service.sites import write_invitation
from support.federations import real_data
from support.programs import program
from support.workspaces import files_holding, request, stored

CANARY_ID, CANARY_VALUE = "canary-7c1d9e", 918273.645546
SETTINGS = {
    **{"data.columns.subject": "patient", "data.columns.client": "hospital", "data.columns.label": "disease"},
    **{
        "data.splits.public": 0,
        "data.splits.holdout": 0,
    },
    **{
        "model.min_category_subjects": 5,
        "model.random_features": 256,
        "gate.metric": "auroc",
    },
}


def test_four_hospitals_train_erase_and_verify_over_flare(tmp_path, prefect):
    program("unshare")
    frame = pd.read_parquet(real_data("heart4.parquet")).astype({"patient": str})
    row = frame.index[frame["hospital"] == "va"][0]
    frame.loc[row, ["patient", "chol"]] = CANARY_ID, CANARY_VALUE
    frame.to_csv(tmp_path / "all.csv", index=False)
    whole = init(tmp_path / "whole", tmp_path / "all.csv", overrides=SETTINGS | {"pool.backend": "local"})
    assert stored(whole).set_index("subject")["split"][CANARY_ID] == "train"
    train_flow(str(whole.root))
    for kind, value in (("subject", CANARY_ID), ("client", "switzerland")):
        request(whole, kind, value)
        erase_flow(str(whole.root))

    home, over_flare = tmp_path / "home", {"sites.transport": "flare", "sites.flare_admin": "../admin"}
    coordinator = init_coordinator(home / "coordinator", overrides=SETTINGS | over_flare)
    write_invitation(coordinator, tmp_path / "invitation.json")
    for name, rows in frame.groupby("hospital"):
        rows.to_csv(tmp_path / f"{name}.csv", index=False)
        site, _ = init_site(
            tmp_path / "sites" / name / "site", name, tmp_path / f"{name}.csv", tmp_path / "invitation.json"
        )
        add_site(coordinator.root, site.root / "card.json")
    value = str(CANARY_VALUE)[:10]
    assert files_holding(tmp_path / "sites", CANARY_ID) and files_holding(tmp_path / "sites", value)

    here = Path(__file__)
    environment = {name: text for name, text in os.environ.items() if not name.startswith("PREFECT")}
    environment["PYTHONPATH"] = os.pathsep.join(map(str, (here.parents[2], here.parents[3])))
    command = [*WITHOUT_NETWORK, sys.executable, here.with_name("on_flare.py"), tmp_path, CANARY_ID, value]
    ran = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert ran.returncode == 0, ran.stdout + ran.stderr
    found = json.loads(ran.stdout)

    assert (found["after_the_deaths"], found["states"]) == (["open"], ["closed", "closed"])
    assert {"sites", "FLARE jobs"} <= found["checks"].keys() and not any(found["checks"].values())
    ours, theirs = ([version.model_digest for version in one.ledger.versions()] for one in (coordinator, whole))
    assert ours == theirs and len(set(ours)) == 3
    deleted = [
        {one["site"]: one["records"] for one in checked_receipt(coordinator, f"R{n}")[0]["sites"]} for n in (1, 2)
    ]
    nothing = dict.fromkeys(frame["hospital"], 0)
    assert deleted == [nothing | {"va": 1}, nothing | {"switzerland": 123}] and not check_ledger(coordinator).errors

    wire = (tmp_path / "wire").read_bytes()
    assert b"feature:chol" in wire and coordinator.ledger.request("R1").selector.key.encode() in wire
    for form in (CANARY_ID.encode(), value.encode(), struct.pack("<d", CANARY_VALUE), struct.pack("<f", CANARY_VALUE)):
        assert form not in wire
    assert found["seen"] == [] and not files_holding(home, CANARY_ID, value)
    assert not files_holding(tmp_path / "sites", CANARY_ID, value)
    assert not list(home.glob("kit/storage/jobs-storage/*/meta"))
    assert [len(list(kit.glob("*/meta.json"))) for kit in tmp_path.glob("sites/*/kit")] == [1] * 4
