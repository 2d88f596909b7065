"""`verify` finds whatever a restore brings back, and `erase` removes it again."""

import shutil
import subprocess

import mlflow
import pytest
import torch
from dvc.repo import Repo

from rescind.algorithms.core.feature_cache import FeatureCache
from rescind.backends import versioning
from rescind.backends.params_file import read_params
from rescind.backends.tracking.store import tracking_uri
from rescind.backends.workspace import Workspace
from rescind.domain.errors import CheckFailed
from rescind.flows.erase import erase, erase_flow
from rescind.flows.review import promote
from rescind.flows.train import train_flow
from rescind.flows.verify import verify
from rescind.service.receipts import export_chain, receipt_of
from rescind.service.refile import refile
from rescind.tasks.data.append import add_records
from rescind.tasks.purge import stores
from rescind.tasks.purge.store import Store
from support.workspaces import files_holding, request, states, stored, visits_frame


def faulty(workspace):
    return [name for name, errors in verify(workspace.root).items() if errors]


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
    (erased.audits / "older data" / "shadow").touch()
    restore(template, erased, "data/shards")
    found = verify(erased.root)
    assert "Records of R1-R2 are in the stored data" in found["stored data"][0]
    assert len(found["caches"]) == 2

    assert erase_flow(str(erased.root)).erased_again == ["R1", "R2"]
    assert (faulty(erased), sorted(stored(erased).id), states(erased)) == ([], kept, ["closed"] * 2)
    assert files_holding(erased.root, "'s123'") == set()
    assert [version.model_digest for version in erased.ledger.versions()][1:] == [champion]


def test_a_store_in_the_list_is_purged_searched_and_named_on_the_receipt(workspace, monkeypatch):
    copy = workspace.root / "a further copy"

    class Further(Store):
        name = "further"

        def find(self):
            yield from ["It holds a copy."] * (copy.exists() and "open" not in states(workspace))

        def purge(self, purge):
            copy.unlink()
            return {"further copies": 1}

        def not_reached(self):
            return ["Its tapes."]

    monkeypatch.setattr(stores, "STORES", (*stores.STORES, Further))
    copy.touch()
    request(workspace, "subject", "s123")
    erase_flow(str(workspace.root), None, {"erase.promotion": "review"})
    assert (copy.exists(), faulty(workspace)) == (False, [])

    copy.touch()
    assert faulty(workspace) == ["further"]
    with pytest.raises(CheckFailed, match="It holds a copy"):
        promote(workspace.root, 2)
    assert (erase_flow(str(workspace.root)).erased_again, copy.exists()) == ([], False)
    promote(workspace.root, 2)
    receipt = receipt_of(workspace.ledger, "R1")
    assert (receipt["purged"]["batch_files"]["further copies"], "Its tapes." in receipt["not_reached"]) == (1, True)


def test_a_moved_alias_other_weights_and_a_lost_receipt_are_faults(erased, template):
    client = mlflow.MlflowClient(tracking_uri(erased), tracking_uri(erased))
    client.delete_registered_model_alias("rescind", "champion")
    old, new = template.ledger.version(1).token, erased.ledger.version(2).token
    shutil.copytree(template.model_folder(old), erased.model_folder(new), dirs_exist_ok=True)
    with erased.ledger.transaction() as connection:
        connection.exec_driver_sql("DELETE FROM receipts WHERE number = 2")
    assert faulty(erased) == ["receipts", "aliases", "champion", "sums"]


def test_an_older_mlflow_is_brought_up_to_the_ledger(erased, template):
    shutil.rmtree(erased.root / "mlruns")
    restore(template, erased, "mlruns")
    shutil.copyfile(template.root / "mlflow.db", erased.root / "mlflow.db")
    assert faulty(erased) == ["aliases", "champion", "models"]
    erase_flow(str(erased.root))
    assert faulty(erased) == []
    request(erased, "subject", "s124")
    assert (erase_flow(str(erased.root)).version.number, faulty(erased)) == (3, [])


def test_an_old_revision_is_erased_again_and_a_shared_cache_keeps_the_rest(workspace, template, tmp_path, monkeypatch):
    monkeypatch.chdir(workspace.root)
    root, cache = workspace.root, shutil.copytree(workspace.root / ".dvc" / "cache", tmp_path / "cache")
    (root / ".dvc" / "config.local").write_text(f"[cache]\n    dir = {cache}\n")
    with Repo(str(root)) as repo:
        repo.run(name="count", cmd="ls data/shards > names", deps=["data/shards"], outs=["names"])
        repo.run(name="other", cmd="wc params.yaml > size", deps=["params.yaml"], outs=["size"])
    theirs = files_holding(cache, "params.yaml")
    assert (len(list(cache.glob("runs/*/*/*"))), len(theirs)) == (2, 2)
    request(workspace, "subject", "s123")
    erase_flow(str(root))
    assert (len(list(cache.glob("runs/*/*/*"))), files_holding(cache, "params.yaml", "'s123'")) == (1, theirs)

    shutil.copytree(template.root / ".dvc" / "cache", cache, dirs_exist_ok=True, copy_function=_overwrite)
    subprocess.run(["git", "checkout", "--quiet", "--force", "HEAD~2"], cwd=root, check=True)
    with Repo(str(root)) as repo:
        repo.checkout([str(workspace.shards)], force=True)
    assert faulty(workspace) == ["stored data", "DVC cache and remotes"]
    assert (erase_flow(str(root)).erased_again, faulty(workspace)) == (["R1"], [])
    assert files_holding(tmp_path, "'s123'") == set()


def test_a_whole_older_workspace_is_brought_up_to_date_from_the_receipts(workspace, tmp_path):
    (workspace.root / ".dvc" / "config.local").write_text(f"[cache]\n    dir = {tmp_path / 'cache'}\n")
    backup = Workspace.open(shutil.copytree(workspace.root, tmp_path / "backup", symlinks=True))
    request(workspace, "subject", "s123")
    erase_flow(str(workspace.root))
    export = export_chain(workspace)
    shutil.rmtree(workspace.root)

    with pytest.raises(CheckFailed, match="Nothing was filed"):
        refile(backup, [("changed", export["receipts"][0] | {"method": "none"})])
    assert [len(refile(backup, [("export", export)]).filed) for _ in range(2)] == [1, 0]
    # The shared cache has this person in a data version that the restored ledger never saw.
    request(backup, "subject", "s127")
    erase_flow(str(backup.root))
    assert (states(backup), files_holding(tmp_path, "'s123'", "'s127'")) == (["closed"] * 2, set())


def test_nothing_is_promoted_or_signed_while_the_records_are_back(workspace, template):
    request(workspace, "subject", "s123")
    erase_flow(str(workspace.root), None, {"erase.promotion": "review"})
    restore(template, workspace, "data/shards")
    for attempt in (lambda: promote(workspace.root, 2), lambda: train_flow(str(workspace.root))):
        with pytest.raises(CheckFailed, match="Records of R1"):
            attempt()
    assert (erase_flow(str(workspace.root)).erased_again, promote(workspace.root, 2).status) == (["R1"], "champion")


def test_an_older_ledger_and_older_data_are_refused_and_nothing_is_deleted(erased, template, tmp_path):
    before = shutil.copytree(erased.shards, tmp_path / "before")
    visits_frame(620)[600:].to_csv(tmp_path / "more.csv", index=False)
    add_records(erased, read_params(erased.params_file), tmp_path / "more.csv")
    shutil.copytree(before, erased.shards, dirs_exist_ok=True, copy_function=_overwrite)
    request(erased, "subject", "s304")
    with pytest.raises(CheckFailed, match="before records were added"):
        erase_flow(str(erased.root))
    assert files_holding(erased.root / ".dvc", "'s304'")

    shutil.copyfile(template.private / "ledger.db", erased.private / "ledger.db")
    with pytest.raises(CheckFailed, match="older copy"):
        promote(erased.root, 1)
    assert len(list(erased.root.rglob("weights.safetensors"))) == 2


def test_a_remote_that_the_settings_have_lost_is_still_purged_or_else_named(workspace, tmp_path):
    config = workspace.root / ".dvc" / "config.local"
    config.write_text("".join(f"['remote \"{name}\"']\n    url = {tmp_path / name}\n" for name in ("here", "gone")))
    with Repo(str(workspace.root)) as repo:
        repo.push(str(workspace.shards), remote="here")
    versioning.record(workspace, ["ingest"], "Any run sees them")
    config.unlink()
    assert files_holding(tmp_path / "here", "'s123'")
    request(workspace, "subject", "s123")
    erase_flow(str(workspace.root))
    assert files_holding(tmp_path / "here", "'s123'") == set()
    assert any(text.endswith(f": {tmp_path / 'gone'}.") for text in receipt_of(workspace.ledger, "R1")["not_reached"])
