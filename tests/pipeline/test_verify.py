"""`verify` finds whatever a restore brings back, and `erase` removes it again."""

import shutil

import mlflow
import pytest
import torch

from rescind.algorithms.models.feature_cache import FeatureCache
from rescind.backends.tracking.store import tracking_uri
from rescind.flows.erase import erase, erase_flow
from rescind.flows.verify import verify
from support.workspaces import files_holding, request, states, stored


def faulty(workspace):
    return [name for name, faults in verify(workspace.root).items() if faults]


def restore(template, workspace, *folders):
    for folder in folders:
        shutil.copytree(template.root / folder, workspace.root / folder, dirs_exist_ok=True, copy_function=_overwrite)


def _overwrite(source, target):
    shutil.move(shutil.copyfile(source, f"{target}.new"), target)


@pytest.fixture
def erased(workspace):
    request(workspace, "subject", "s123")
    request(workspace, "client", "c1")
    erase_flow(str(workspace.root))
    return workspace


def test_each_store_is_searched_and_then_purged_again(erased, template):
    kept, champion = sorted(stored(erased).id), erased.ledger.version(2).model_digest
    assert (faulty(erased), erase(erased.root).erased_again) == ([], None)

    restore(template, erased, ".dvc/cache")
    assert faulty(erased) == ["DVC cache and remotes"]
    for folder in ("mlruns", ".rescind/versions"):
        restore(template, erased, folder)
        assert faulty(erased) == ["DVC cache and remotes", "models"]
    FeatureCache(erased.features).features("any", [b"an erased image"], lambda _: [torch.ones(1)])
    (erased.audits / "older data").mkdir(parents=True)
    restore(template, erased, "data/shards")
    found = verify(erased.root)
    assert "Records of R1-R2 are in the stored data" in found["stored data"][0]
    assert len(found["caches"]) == 2

    assert erase_flow(str(erased.root)).erased_again == ["R1", "R2"]
    assert (faulty(erased), sorted(stored(erased).id), states(erased)) == ([], kept, ["closed"] * 2)
    assert files_holding(erased.root, "'s123'") == set()
    assert [version.model_digest for version in erased.ledger.versions()][1:] == [champion]


def test_a_moved_alias_other_weights_and_a_lost_receipt_are_faults(erased, template):
    client = mlflow.MlflowClient(tracking_uri(erased), tracking_uri(erased))
    client.delete_registered_model_alias("rescind", "champion")
    old, new = template.ledger.version(1).token, erased.ledger.version(2).token
    shutil.copytree(template.model_folder(old), erased.model_folder(new), dirs_exist_ok=True)
    with erased.ledger.transaction() as connection:
        connection.exec_driver_sql("DELETE FROM receipts WHERE number = 2")
    assert faulty(erased) == ["receipts", "aliases", "champion"]
