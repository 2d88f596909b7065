"""The second promise: what a release stored opens whole, and its pending work can be finished."""

import json

import mlflow
import pandas as pd
import pytest

from releases.json_values import changed_values, lost_keys
from releases.machine_traces import traces
from releases.stories import STORIES, run_command, show_all_figures
from rescind.backends.params_file import read_params
from rescind.backends.tracking.registry import Registry
from rescind.backends.tracking.store import tracking_uri
from rescind.backends.workspace import Workspace
from support.releases import FOLDER, RELEASES, recorded, unpack

pytestmark = [pytest.mark.parametrize("release", RELEASES), pytest.mark.parametrize("name", STORIES)]


def printed(root, line):
    return json.loads(run_command(root, line))


def assert_keys_are_kept(root, commands):
    for entry in commands:
        assert lost_keys(entry["keys"], printed(root, entry["command"])) == [], entry["command"]


def assert_same_predictions(today, released):
    today, released = pd.DataFrame(today)[: len(released)], pd.DataFrame(released)
    for column in released:
        expected = released[column].tolist()
        expected = [value if isinstance(value, str) else pytest.approx(value, abs=1e-5) for value in expected]
        assert [value if isinstance(value, str | float) else list(value) for value in today[column]] == expected, column


def corrected(printed):
    """The first release said "pass" of a model from `train`, which no attack had tested."""
    if isinstance(printed, list):
        return [*map(corrected, printed)]
    if not isinstance(printed, dict):
        return printed
    was_wrong = (printed.get("method"), printed.get("verdict")) == ("train", "pass")
    return {key: corrected(value) for key, value in printed.items()} | ({"verdict": "not audited"} if was_wrong else {})


def test_a_stored_workspace_opens_predicts_and_finishes_its_work(release, name, tmp_path, prefect):
    root, expected = unpack(name, tmp_path, release), recorded(name, release)
    for line, values in expected["stored"].items():
        assert changed_values(corrected(values), printed(root, line)) == [], line
    show_all_figures(root)
    # The stored workspaces get older, and their kept state would expire.
    params = root / "params.yaml"
    params.write_text(params.read_text().replace("\nerase:", "\nerase:\n  state_days: 9999", 1))
    assert read_params(params).erase.state_days == 9999
    # `verify` now finds a registered forget lock, and rows under another spelling, until the next `erase`.
    assert_keys_are_kept(root, [entry for entry in expected["reading"] if entry["command"] != "verify"])
    export, key = printed(root, "receipt check ../export.json"), expected["stored"]["receipt key"]["key"]
    assert (export["ok"], export["key"]) == (True, key)

    Registry(Workspace.open(root), "rescind")  # points MLflow at the folder where the workspace now lies
    source, uri = tmp_path / expected["source"], tracking_uri(Workspace.open(root))
    rows = pd.read_parquet(source) if source.suffix == ".parquet" else pd.read_csv(source)
    for number, predictions in expected["predictions"].items():
        assert_same_predictions(printed(root, f"predict {source} --version {number}"), predictions)
        model = mlflow.pyfunc.load_model(mlflow.MlflowClient(uri, uri).get_model_version("rescind", number).source)
        assert_same_predictions(model.predict(rows).assign(id=rows.id), predictions)

    assert_keys_are_kept(root, expected["finishing"])
    outcome = ("id", "state", "records", "method", "guarantee", "model_version")
    finished = [{key: row[key] for key in outcome} for row in expected["finished"]]
    if name == "closed-form":
        # R5 is closed along with the requests for its other spellings.
        assert [row["note"][:16] for row in printed(root, "request list")[len(finished) :]] == ["Another spelling"] * 3
    assert changed_values(finished, printed(root, "request list")[: len(finished)]) == []
    run_command(root, "erase")
    assert_keys_are_kept(root, [entry for entry in expected["reading"] if entry["command"] == "verify"])
    assert (printed(root, "verify")["faults"], printed(root, "receipt check")["ok"]) == ([], True)
    assert_keys_are_kept(root, expected["going_on"])


def test_a_stored_workspace_names_no_machine(release, name):
    assert traces(FOLDER / release / f"{name}.tar.xz") == set()
    assert traces(FOLDER / release / f"{name}.tar.xz", "Privacy", "pool"), "the search is blind"
