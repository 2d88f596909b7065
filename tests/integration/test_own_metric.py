"""A user's metric, from the choice at `init` to the gate, the pages and the stores."""

import json

import mlflow
import numpy as np
import pandas as pd
import pytest

from rescind.algorithms.audit.auditor import Auditor
from rescind.algorithms.core.state_store import StateStore
from rescind.algorithms.federation.scope import Scope
from rescind.algorithms.unlearning.method import Erasure, Outcome, empirical
from rescind.algorithms.unlearning.registry import configured
from rescind.backends.params_file import read_params
from rescind.backends.tracking.store import Store
from rescind.domain.errors import InputError
from rescind.domain.gate import judge
from rescind.domain.guarantees import GuaranteeKind
from rescind.domain.requests import RequestKind, Selector
from rescind.flows.erase import erase_flow
from rescind.flows.review import review
from rescind.flows.train import train_flow
from rescind.tasks.context import Run
from rescind.tasks.data.defaults import with_suitable_head
from support import user_models
from support.federations import params_with
from support.workspaces import make_workspace, request

SETTINGS = {"model.factory": f"{user_models.HERE}:normalised", "federation.rounds": 8, "model.hidden": [3]}


def stays(count=4000):
    random = np.random.default_rng(0)
    level = random.normal(size=count)
    label = np.where(random.random(count) < 1 / (1 + np.exp(2.3 - level)), "back", "home")
    return pd.DataFrame(
        {"id": range(count), "client": [f"c{row % 3}" for row in range(count)], "level": level, "label": label}
    )


@pytest.fixture(scope="module")
def template(tmp_path_factory, prefect):
    workspace = make_workspace(tmp_path_factory.mktemp("rare"), stays(), SETTINGS)
    train_flow(str(workspace.root))
    return workspace


def test_a_rare_label_gets_auroc_and_every_store_shows_it(template, rescind):
    version = template.ledger.version(1)
    auroc = version.audit["utility"]["metrics"]["test"]["auroc"]
    assert read_params(template.params_file).gate.metric == "auroc"
    assert 0.65 < auroc < 0.85 and list(version.by_client) == ["c0", "c1", "c2"]
    assert any("model.hidden does nothing" in warning for warning in version.warnings)

    printed = rescind("-C", template.root, "status")
    assert f"{auroc:.3f}" in printed and "held out at c2" in printed
    logged = json.loads((template.root / "metrics/model.json").read_text())
    assert (logged["test"]["auroc"], logged["clients"]) == (auroc, version.by_client)
    curve = json.loads((template.root / "metrics/training.json").read_text())
    assert [point["round"] for point in curve] == list(range(1, 9)) and curve[-1]["loss"] < curve[0]["loss"]

    client = Store(template).client
    assert client.get_run(version.run_id).data.metrics["clients.c1.auroc"] == version.by_client["c1"]["auroc"]
    assert [point.value for point in client.get_metric_history(version.run_id, "curve.loss")] == [
        point["loss"] for point in curve
    ]
    assert (
        client.get_model_version("rescind", "1").tags["rescind.source.model.factory"]
        == version.sources["model.factory"]
    )


def test_collapsed_risks_fail_the_default_gate_and_the_review_says_why(workspace):
    request(workspace, "client", "c0")
    version = erase_flow(
        str(workspace.root), "gradascent", {"methods.gradascent": {"early_stop": False, "step_scale": 1}}
    ).version
    assert version.verdict == "fail" and any("calibration_error" in reason for reason in version.reasons)
    page = review(workspace.root, version.number).read_text()
    assert "Calibration on the test records" in page and "gate.max_calibration_rise" in page


def test_a_retired_version_says_why_it_is_gone(workspace):
    request(workspace, "subject", "7")
    erase_flow(str(workspace.root), "retrain")
    client = Store(workspace).client
    with pytest.raises(LookupError, match=r"Version 1 is retired.*erased.*models:/rescind@champion"):
        mlflow.pyfunc.load_model(client.get_model_version("rescind", "1").source)
    champion = mlflow.pyfunc.load_model(client.get_model_version("rescind", "2").source)
    assert list(champion.predict(champion.input_example)) == ["prediction", "score_back", "score_home"]


def test_train_takes_settings_for_one_run(workspace, rescind):
    trained = json.loads(
        rescind("-C", workspace.root, "train", "--set", "federation.rounds=2", "--json").partition("\n}")[0] + "}"
    )
    assert (trained["params"]["federation"]["rounds"], read_params(workspace.params_file).federation.rounds) == (2, 8)
    assert "cannot be set for one run" in rescind("-C", workspace.root, "train", "--set", "seed=2", status=2)


def test_amounts_are_not_taken_for_classes_nor_a_backbone_for_a_table(tmp_path):
    frame = stays(300).assign(label=lambda rows: (100 * rows.level).round(2))
    with pytest.raises(InputError, match="--task regress"):
        make_workspace(tmp_path, frame)
    with pytest.raises(InputError, match="the data has none"):
        make_workspace(tmp_path, stays(300), {"model.backbone": "timm/resnet18.a1_in1k"})


@pytest.mark.parametrize(
    ("settings", "head"),
    [
        ({}, "kernel"),
        ({"model.max_categories": 5}, "kernel"),
        ({"model.ridge": 0.1}, "ridge"),
        ({"model": {"solver": "fedavg"}}, "ridge"),
        ({"model.head": "ridge"}, "ridge"),
    ],
)
def test_a_new_table_gets_the_kernel_head_unless_a_setting_was_meant_for_ridge(settings, head):
    assert with_suitable_head(params_with(settings), ["label"], settings).model.head == head
    assert with_suitable_head(params_with(), ["label", "image_embedding"], {}).model.head == "ridge"


def test_risks_that_collapse_and_keep_their_order_fail_on_calibration_alone(template):
    with Run.open(str(template.root)) as run:
        model, federation = (
            run.model_of(run.ledger.version(1)),
            run.federation.within(
                Scope(forget=frozenset({Selector(RequestKind.CLIENT, template.pseudonym("client", "c0"))}))
            ),
        )
        tensors = model.task.layout.unflatten(weights := model.weights.clone())
        tensors["4.bias"][0] -= 2.5
        erasure = Erasure(federation, model, run.params, StateStore(template.scratch))
        audit = Auditor(erasure, run.audit_cache).audit(
            configured("gradascent", run.params), Outcome(model.with_weights(weights), empirical(""))
        )
        judgement = judge(GuaranteeKind.EMPIRICAL, audit, run.params.gate)
    assert audit.utility.metrics["test"]["auroc"] == pytest.approx(
        audit.utility_before.metrics["test"]["auroc"], abs=1e-4
    )
    assert (judgement.verdict, len(judgement.reasons)) == ("fail", 1) and "calibration_error" in judgement.reasons[0]
