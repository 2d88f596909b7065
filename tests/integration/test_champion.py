"""Only a decision moves the champion, and what people do in MLflow stops nothing."""

import mlflow
import pytest

from rescind.backends.tracking.registry import Registry
from rescind.backends.tracking.store import tracking_uri
from rescind.domain.errors import RunFailed
from rescind.flows.erase import erase_flow
from rescind.flows.review import promote
from rescind.flows.train import train_flow
from rescind.flows.verify import verify
from rescind.service.review_pages import review_file
from rescind.service.status import status
from support.workspaces import request, states, statuses

REVIEWED = {"erase.promotion": "review"}


def test_a_training_below_the_least_utility_waits_as_challenger(workspace):
    workspace.params_file.write_text(workspace.params_file.read_text().replace("min_utility: 0.0", "min_utility: 0.99"))
    version = train_flow(str(workspace.root))
    assert (statuses(workspace), version.verdict) == (["champion", "challenger"], "inconclusive")
    assert "below gate.min_utility" in version.reasons[0]


def test_versions_made_in_mlflow_are_reported_and_a_copy_of_retired_weights_is_deleted(workspace):
    Registry(workspace, "rescind")
    client = mlflow.MlflowClient(*[tracking_uri(workspace)] * 2)
    for name in ("rescind", "production"):
        client.copy_model_version("models:/rescind/1", name)
    client.create_model_version("rescind", "file:///their/own/model")
    notes = status(workspace)["warnings"]
    assert [note.partition(" was made in MLflow")[0] for note in notes] == [
        "Version 1 of the model 'production'",
        "Version 2 of the model 'rescind'",
        "Version 3 of the model 'rescind'",
    ]
    assert [(one.model, one.number) for one in Registry(workspace, "rescind").foreign_versions()] == [
        ("production", 1),
        ("rescind", 2),
        ("rescind", 3),
    ]

    request(workspace, "subject", "s1")
    assert erase_flow(str(workspace.root), None, REVIEWED).version.number == 4
    promote(workspace.root, 4)
    assert (states(workspace), any(verify(workspace.root).values())) == (["closed"], False)
    assert sorted(int(one.version) for one in client.search_model_versions("name = 'rescind'")) == [1, 3, 4]

    client.copy_model_version("models:/rescind/1", "rescind")
    assert "is a copy of a model that is deleted" in verify(workspace.root)["models"][0]


def test_a_promotion_that_mlflow_cannot_follow_changes_nothing(workspace):
    train_flow(str(workspace.root))
    (workspace.root / "mlflow.db").write_bytes(b"not a database" * 100)
    with pytest.raises(RunFailed, match=r"mlflow\.db is damaged"):
        promote(workspace.root, 1)
    assert statuses(workspace) == ["archived", "champion"]


def test_the_page_says_what_retraining_does_and_stops_asking_once_it_has(workspace):
    request(workspace, "client", "c1")
    erase_flow(str(workspace.root), "finetune", {"gate.max_utility_drop": 1, "compare.before_purge": "never"})
    page = review_file(workspace, 2).read_text()
    assert "rescind promote 2" in page and "and the requests close" in page
    erase_flow(str(workspace.root), "retrain")
    assert (statuses(workspace), states(workspace)) == (["retired", "retired", "champion"], ["closed"])
    for page in (
        review_file(workspace, 2),
        *workspace.root.glob(f"mlruns/{workspace.ledger.version(2).run_id}/*/review.html"),
    ):
        assert "rescind promote 2" not in page.read_text() and "It is retired" in page.read_text()
