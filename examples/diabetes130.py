"""Erase 100 patients, a whole client and 100 more patients, and compare each model with a fresh workspace's.

    python examples/diabetes130.py DIABETES130.parquet OUTPUT_FOLDER

The table is UCI's "Diabetes 130-US Hospitals" (Strack et al., 2014), with its original columns.
"""

import argparse
from collections.abc import Iterator
from datetime import date
from pathlib import Path

import pandas as pd

from rescind.domain.requests import RequestKind
from rescind.flows.erase import erase
from rescind.flows.init import init
from rescind.flows.predict import predict
from rescind.flows.services import services
from rescind.flows.train import train, train_flow
from rescind.service.requests import DeletionRequest, file_requests

SETTINGS = {
    "data.columns.id": "encounter_id",
    "data.columns.subject": "patient_nbr",
    "data.columns.label": "readmitted",
    "data.categorical": ["admission_type_id", "discharge_disposition_id", "admission_source_id"],
    "model.head": "ridge",
    "federation.clients": 10,
}
IN_PROCESS = {"pool.backend": "local"}


def erasures(data: Path, output: Path) -> Iterator[dict[str, object]]:
    stays = pd.read_parquet(data)
    workspace = init(output / "erased", data, overrides=SETTINGS)
    stays.sample(5000, random_state=0).to_parquet(probes := output / "probes.parquet", index=False)
    # The data names no hospital, so the clients are Rescind's own partition.
    stored = pd.concat(
        pd.read_parquet(path, columns=["subject", "client"]) for path in workspace.shards.glob("*.parquet")
    )
    of_client = set(stored.subject[stored.client == "3"])
    patients = pd.Series(sorted(set(stored.subject) - of_client)).sample(200, random_state=0).tolist()
    batches = [
        ("100 patients", RequestKind.SUBJECT, patients[:100], patients[:100]),
        ("a client", RequestKind.CLIENT, ["3"], of_client),
        ("100 more patients", RequestKind.SUBJECT, patients[100:], patients[100:]),
    ]
    with services(workspace.root):
        train(workspace.root)
        for step, (name, kind, values, gone) in enumerate(batches):
            before = scores(workspace.root, probes)
            file_requests(workspace, [DeletionRequest(kind, value, date.today()) for value in values])
            version = erase(workspace.root).version

            stays = stays[~stays.patient_nbr.astype(str).isin(gone)]
            stays.to_parquet(output / "retained.parquet", index=False)
            fresh = init(output / f"fresh-{step}", output / "retained.parquet", overrides=SETTINGS | IN_PROCESS)
            train_flow(str(fresh.root))  # reports to the Prefect server that is already running
            expected = scores(fresh.root, probes)
            yield {
                "erased": name,
                "version": version.number,
                "records": version.removed_records,
                "clients contacted": version.clients_contacted,
                "gap before": (before - expected).abs().max(axis=None),
                "gap after": (scores(workspace.root, probes) - expected).abs().max(axis=None),
            }


def scores(workspace: Path, rows: Path) -> pd.DataFrame:
    return predict(workspace, rows).to_pandas().filter(like="score_")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("output", type=Path)
    arguments = parser.parse_args()
    print(pd.DataFrame(erasures(arguments.data, arguments.output)).to_string(index=False, float_format="{:.0e}".format))
    print("A gap is the largest difference from the fresh workspace's scores, on 5,000 stays.")
