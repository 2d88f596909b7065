"""`ingest`: new records join the stored ones, and training goes on."""

import pandas as pd
import pyarrow.parquet as pq
import pytest
import torch

from rescind.algorithms.core.forget_lock import ForgetLock
from rescind.algorithms.core.model import Model
from rescind.algorithms.core.state_store import StateStore
from rescind.backends.params_file import read_params
from rescind.backends.workspace import Workspace
from rescind.domain.errors import InputError
from rescind.flows.erase import erase_flow, preview
from rescind.flows.ingest import continue_flow
from rescind.flows.init import ingest_stage, init, validate_stage
from rescind.flows.review import promote
from rescind.flows.train import train_flow
from rescind.flows.verify import verify
from rescind.tasks.data.append import Added, add_records
from support.pictures import digit_images
from support.workspaces import files_holding, make_workspace, request, states, stored, visits_frame

EVERYONE = visits_frame(900).drop(columns=["split", "client"])
FIRST = EVERYONE[:600]


@pytest.fixture(scope="module")
def template(tmp_path_factory, prefect):
    settings = {"model.head": "softmax", "federation.clients": 4}
    workspace = make_workspace(tmp_path_factory.mktemp("template"), FIRST, settings)
    train_flow(str(workspace.root))
    return workspace


def added(workspace, frame):
    frame.to_csv(path := workspace.root.parent / "new.csv", index=False)
    return add_records(workspace, read_params(workspace.params_file), path)


def model_of(workspace, version):
    return Model.load(workspace.model_folder(version.token))


def test_added_records_lie_where_one_ingestion_would_have_put_them(workspace, tmp_path):
    assert added(workspace, EVERYONE[500:].rename(columns=str.upper)) == Added(
        records=300, kept_out=0, already_stored=100
    )
    assert added(workspace, EVERYONE[500:]) == Added(0, 0, 400)
    (tmp_path / "whole").mkdir()
    whole = make_workspace(tmp_path / "whole", EVERYONE, {"federation.clients": 4})
    found, expected = (
        stored(one).set_index("id").sort_index().filter(regex="^(?!.*pseudonym)") for one in (workspace, whole)
    )
    pd.testing.assert_frame_equal(found, expected, check_like=True)

    # Until training has gone on, nothing stored for the champion fits the data. Nor does the source.
    request(workspace, "client", "1")
    assert preview(workspace.root, "ease").methods == ["retrain"]
    ingest_stage(workspace.root)
    assert len(stored(workspace)) == 900


def test_added_images_join_the_stored_ones(tmp_path):
    images = digit_images(60).drop_columns(["client", "split"])
    for name, rows in {
        "first": images[:40],
        "new": images[30:],
        "other": images.set_column(0, "id", images["id"][::-1]),
    }.items():
        pq.write_table(rows, tmp_path / f"{name}.parquet")
    workspace = init(tmp_path / "workspace", tmp_path / "first.parquet", overrides={"federation.clients": 2})
    params = read_params(workspace.params_file)
    with pytest.raises(InputError, match="has the id of a stored record"):
        add_records(workspace, params, tmp_path / "other.parquet")
    assert add_records(workspace, params, tmp_path / "new.parquet") == Added(20, 0, 10)
    validate_stage(workspace.root)
    assert stored(workspace).set_index("id").image.to_dict() == images.to_pandas().set_index("id").image.to_dict()


def test_training_goes_on_under_the_lock_and_without_anyone_under_a_request(workspace):
    request(workspace, "client", "1")
    erased = erase_flow(
        str(workspace.root), "ease", {"gate.max_utility_drop": 1, "methods.ease.decompose": False}
    ).version
    with_person = stored(workspace).query("split == 'train'").subject.iloc[0]
    promote(workspace.root, 2, "Accepted.")
    request(workspace, "subject", with_person)
    request(workspace, "subject", "newcomer")
    extra = EVERYONE[:2].assign(id=["x0", "x1"], subject=[with_person, "newcomer"])
    result = added(workspace, pd.concat([EVERYONE, extra]))
    assert result.kept_out > 100 and "1" not in set(stored(workspace).client)
    assert files_holding(workspace.root, "newcomer", "'x0'") == set()

    version = continue_flow(str(workspace.root), 2)
    assert (version.parent, version.verdict, version.guarantee.kind) == (2, erased.verdict, "empirical")
    promote(workspace.root, 3, "Accepted again.")
    assert version.excludes == ("R1",)
    new = model_of(workspace, version)
    assert new.lock is None and new.rounds > 2 and version.model_digest != erased.model_digest
    torch.testing.assert_close(ForgetLock.load(workspace.lock_file(version.token)).project(new.weights), new.weights)

    later = erase_flow(str(workspace.root), "ease", {"gate.max_utility_drop": 1}).version
    assert (later.method, later.parent, states(workspace)[1]) == ("ease", 3, "data_erased")
    assert not any(verify(workspace.root).values())


def test_a_new_class_takes_training_from_scratch(workspace):
    added(workspace, EVERYONE[600:].assign(label="other"))
    version = continue_flow(str(workspace.root))
    assert (version.parent, "a class that it lacks" in version.warnings[0]) == (None, True)
    assert "other" in model_of(workspace, version).task.classes


def test_a_file_that_does_not_fit_changes_nothing(workspace):
    new, number = EVERYONE[600:], EVERYONE.select_dtypes("number").columns[0]
    errors = {
        f"lacks '{number}'": new.drop(columns=number),
        "adds 'client'": new.assign(client="c9"),
        "holds numbers in the stored data": new.assign(**{number: "many"}),
        "line 2 has the id of a stored record": FIRST.assign(label="low")[FIRST.label != "low"],
    }
    before = {path: path.read_bytes() for path in workspace.shards.iterdir()}
    for fault, frame in errors.items():
        with pytest.raises(InputError, match=fault):
            added(workspace, frame)
    assert {path: path.read_bytes() for path in workspace.shards.iterdir()} == before


def test_what_a_killed_ingestion_left_is_gone_before_a_request_is_called_unmatched(workspace):
    def leave_a_shard():
        workspace.staging.mkdir()
        visits_frame(620)[600:].to_parquet(workspace.staging / "left.parquet")

    leave_a_shard()
    request(workspace, "subject", "s304")
    erase_flow(str(workspace.root))
    assert (states(workspace), files_holding(workspace.private, "'s304'")) == (["unmatched"], set())
    leave_a_shard()
    assert "left by a run that stopped" in verify(workspace.root)["stored data"][0]


def test_a_kernel_head_adds_the_rows_to_its_sums_and_equals_a_fresh_workspace(tmp_path, prefect):
    rows = visits_frame()
    is_new = rows.id.isin(["r2", "r3"])
    for name, frame in {"grown": rows[~is_new], "fresh": rows}.items():
        (tmp_path / name).mkdir()
        version = train_flow(str(make_workspace(tmp_path / name, frame).root))
    rows[is_new].to_csv(tmp_path / "new.csv", index=False)
    add_records(
        grown := Workspace.open(tmp_path / "grown/workspace"), read_params(grown.params_file), tmp_path / "new.csv"
    )
    added = continue_flow(str(grown.root))
    assert (added.model_digest, added.clients_contacted) == (version.model_digest, 1)

    assert verify(grown.root)["sums"] == []
    state_store = StateStore(grown.state_folder(added.token))
    (entry := state_store.get("statistics/sums")).tensors["products"][-1] += 1
    state_store.put("statistics/sums", entry.tensors, **entry.about)
    assert "not those of the stored records" in verify(grown.root)["sums"][0]
