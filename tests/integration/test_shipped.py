"""What leaves the workspace with a model or a receipt gives no erased record away."""

import json
import re
from datetime import date, timedelta

import mlflow
import pytest

from rescind.algorithms.core.model import Model
from rescind.backends.tracking.store import tracking_uri
from rescind.backends.workspace import Workspace
from rescind.flows.erase import erase, erase_flow
from rescind.flows.review import promote
from rescind.flows.train import train_flow
from rescind.flows.verify import verify
from rescind.reports.receipt_page import render_html
from rescind.service.receipts import receipt_of
from rescind.service.review_pages import review_file
from rescind.tasks.purge import kept_state
from support.releases import unpack
from support.workspaces import make_workspace, request, stored, visits_frame

LENIENT = {"gate.max_utility_drop": 1, "gate.leakage_margin": 0.49}


@pytest.fixture(scope="module")
def template(tmp_path_factory, prefect):
    frame = visits_frame()
    frame.loc[0, "level"] = 54321.0
    workspace = make_workspace(tmp_path_factory.mktemp("template"), frame, {"model.head": "softmax"})
    train_flow(str(workspace.root))
    return workspace


def locks(workspace):
    return sorted(path.relative_to(workspace.root).parts[::3] for path in workspace.root.rglob("lock.safetensors"))


def faults(workspace):
    return " ".join(error for errors in verify(workspace.root).values() for error in errors)


def test_the_forget_lock_is_private_named_and_has_an_end(workspace, monkeypatch):
    request(workspace, "client", "c1")
    version = erase_flow(str(workspace.root), "ease", LENIENT | {"methods.ease.decompose": False}).version
    promote(workspace.root, 2, "Too few records to judge")
    assert (locks(workspace), faults(workspace)) == ([(".rescind", "lock.safetensors")], "")
    assert version.state_ends == date.today() + timedelta(90)
    (named,) = [text for text in receipt_of(workspace.ledger, "R1")["not_reached"] if "forget lock" in text]
    assert str(version.state_ends) in named

    monkeypatch.setattr(kept_state, "date", type("Later", (), {"today": lambda: version.state_ends + timedelta(1)}))
    assert "was to be kept until" in faults(workspace)
    erase(workspace.root)
    assert (locks(workspace), workspace.state_folder(version.token).exists(), faults(workspace)) == ([], False, "")


@pytest.mark.usefixtures("prefect")
def test_a_lock_that_the_first_release_registered_is_reported_and_taken_out(tmp_path):
    workspace = Workspace.open(unpack("ease", tmp_path))
    promote(workspace.root, 2, "Too few records to judge")
    assert len(locks(workspace)) == 2 and "is registered with its forget lock" in faults(workspace)
    assert any("registered it in MLflow" in text for text in receipt_of(workspace.ledger, "R1")["not_reached"])
    erase(workspace.root)
    assert (locks(workspace), faults(workspace)) == ([(".rescind", "lock.safetensors")], "")


def test_the_registered_scaler_is_that_of_the_remaining_records(workspace):
    request(workspace, "subject", "s0")
    version = erase_flow(str(workspace.root), "finetune", LENIENT).version
    (folder,) = workspace.root.glob(f"mlruns/{version.run_id}/artifacts/*/data/model")
    preprocessor, rows = Model.load(folder).task.preprocessor, stored(workspace)
    mean = preprocessor.means[preprocessor.spec.numeric.index("feature:level")]
    assert mean == pytest.approx(rows[rows.split == "train"]["feature:level"].astype(float).mean(), rel=1e-12)


@pytest.mark.parametrize(("subjects", "is_shown"), [(9, False), (10, True)])
def test_figures_about_the_erased_records_need_ten_people(workspace, subjects, is_shown):
    for subject in range(subjects):
        request(workspace, "subject", f"s{subject}")
    version = erase_flow(str(workspace.root), "retrain").version
    receipt, client = receipt_of(workspace.ledger, "R1"), mlflow.MlflowClient(tracking_uri(workspace))
    results = receipt["audit"]["results"]
    figures = [results[when][part] for when in ("utility_before", "utility") for part in ("forget", "retain")]
    assert [figure is not None for figure in (*figures, results["attack"])] == [is_shown] * 5
    assert results["utility"]["test"] is not None

    logged = [key for key in client.get_run(version.run_id).data.metrics if re.search(r"\b(forget|retain|auc)\b", key)]
    lineage = json.loads(next(workspace.root.glob(f"mlruns/{version.run_id}/artifacts/lineage.json")).read_text())
    assert (bool(logged), lineage["audit"]["utility"]["forget"] is not None) == (is_shown, is_shown)
    for page in (render_html(receipt).partition("<pre")[0], review_file(workspace, 2).read_text()):
        assert ("withheld" not in page) == is_shown
