"""A workspace that starts from a pretrained model, which Rescind cannot retrain."""

import shutil

import pytest

from rescind.backends.params_file import parse_settings
from rescind.domain.errors import InputError, Refusal
from rescind.domain.receipts.compose import PRETRAINED_WEIGHTS
from rescind.domain.requests import Selector
from rescind.flows.compare import compare_flow
from rescind.flows.erase import erase_flow
from rescind.flows.init import init
from rescind.flows.review import promote, reject
from rescind.flows.train import train_flow
from rescind.flows.verify import verify
from rescind.service.receipts import receipt_of
from support import classifiers
from support.workspaces import request, states, statuses, stored

QUICK = {"gate.max_utility_drop": 1, "methods.orthograd.max_steps": 3}


@pytest.fixture(scope="module")
def template(tmp_path_factory, prefect):
    """Holds only what is to be forgotten, the red pictures, and test ones."""
    folder, rows = tmp_path_factory.mktemp("own"), classifiers.swatches().to_pandas()
    rows[(rows.split == "test") | ((rows.split == "train") & (rows.label == "red"))].to_parquet(folder / "data.parquet")
    rows[rows.split == "public"][["image"]].to_parquet(folder / "proxy.parquet")
    settings = classifiers.fine_tuned(classifiers.resnet, tmp_path_factory, "last_block")
    settings |= {"model.head": "pretrained", "federation.rounds": 0, "pool.backend": "local"}
    workspace = init(folder / "workspace", folder / "data.parquet", overrides=settings)
    train_flow(str(workspace.root))
    return workspace


@pytest.fixture
def proxy(template):
    return {"retain.proxy": str(template.root.parent / "proxy.parquet")}


def erased(workspace, method=None, **overrides):
    return erase_flow(str(workspace.root), method, QUICK | overrides)


def test_a_class_is_suppressed_with_nothing_but_a_proxy_to_retain(workspace, proxy):
    first = workspace.ledger.version(1)
    assert (first.guarantee.kind, first.status, set(stored(workspace).split)) == (
        "empirical",
        "champion",
        {"train", "test"},
    )
    request(workspace, "class", "red", goal="suppress")
    with pytest.raises(Refusal, match="not trained here"):
        erased(workspace, "retrain")
    with pytest.raises(Refusal, match="auto has no method"):
        erased(workspace)

    version = erased(workspace, **proxy, **{"gate.max_suppressed_utility": 1}).version
    assert (version.method, version.verdict, version.details["retained_sources"]) == (
        "orthograd",
        "inconclusive",
        ["proxy"],
    )
    assert "Neither was the old model" in version.reasons[0]
    assert version.kept_state == ()
    promote(workspace.root, 2, "The checkpoint is a random one.")
    assert PRETRAINED_WEIGHTS in receipt_of(workspace.ledger, "R1")["not_reached"]
    assert (set(stored(workspace).label), any(verify(workspace.root).values())) == ({"green", "blue"}, False)
    with pytest.raises(InputError, match="bring back the pretrained model of version 1"):
        train_flow(str(workspace.root))


def test_a_request_filed_before_the_model_is_registered_is_not_taken_for_served(workspace):
    request(workspace, "record", "r12")
    assert train_flow(str(workspace.root)).excludes == ()


def test_the_checkpoint_is_not_trained_on_even_before_any_request(workspace):
    workspace.params_file.write_text(workspace.params_file.read_text().replace("  rounds: 0", "  rounds: 1"))
    with pytest.raises(InputError, match="Training on top of it would be called exact"):
        train_flow(str(workspace.root))
    assert statuses(workspace) == ["champion"]


def test_after_a_rejection_only_another_checkpoint_closes_the_requests(workspace, tmp_path):
    request(workspace, "record", "r0")
    version = erased(workspace).version
    assert (version.method, version.verdict) == ("unchanged", "inconclusive")
    request(workspace, "record", "r12")
    with pytest.raises(InputError, match="Version 2 waits for a decision"):
        erased(workspace)
    reject(workspace.root, 2)
    assert (erased(workspace).version, states(workspace)) == (None, ["data_erased"] * 2)

    backbone = workspace.ledger.version(1).params["model"]["backbone"]
    settings = workspace.params_file.read_text()
    workspace.params_file.write_text(settings.replace("  rounds: 0", "  rounds: 1"))
    with pytest.raises(InputError, match="has seen the records of R1-R2"):
        train_flow(str(workspace.root))
    shutil.copytree(backbone, tmp_path / "another")
    workspace.params_file.write_text(settings.replace(backbone, str(tmp_path / "another")))
    assert train_flow(str(workspace.root)).verdict == "inconclusive"
    promote(workspace.root, 3, "It was trained without them.")
    assert (states(workspace), statuses(workspace)) == (["closed"] * 2, ["retired", "rejected", "champion"])


def test_a_comparison_has_no_retrained_figures(workspace, proxy):
    selector = Selector("class", workspace.pseudonym("class", "red"))
    settings = QUICK | proxy | {"methods.neggrad+.max_steps": 3, "audit.min_subjects": 1}
    rows = compare_flow(str(workspace.root), [selector], ["neggrad+"], 1, settings, "suppress")
    assert [(row.method, row.test is None) for row in rows] == [
        ("original", False),
        ("retrain", True),
        ("neggrad+", False),
    ]
    assert workspace.ledger.comparisons()[0].goal == "suppress"


def test_a_proxy_that_cannot_be_used_is_named_before_anything_changes(workspace, tmp_path, monkeypatch):
    request(workspace, "class", "red", goal="suppress")
    monkeypatch.chdir(tmp_path)
    (tmp_path / "other.csv").write_text("size,weight\n1,2\n")
    (tmp_path / "gone.csv").write_text("image,label\nnowhere.png,blue\n")
    rows = classifiers.swatches().to_pandas()
    rows[rows.label == "red"].to_parquet(tmp_path / "requested.parquet")
    errors = {
        "other.csv": "none of the columns",
        "gone.csv": "line 2: the image",
        "requested.parquet": "under a request",
    }
    for file, fault in errors.items():
        with pytest.raises(InputError, match=fault):
            erased(workspace, **parse_settings([f"retain.proxy={file}"]))
    assert states(workspace) == ["open"]
