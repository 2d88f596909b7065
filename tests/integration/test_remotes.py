"""A purge reaches every copy in DVC's caches and remotes, and nothing else."""

import os
import shutil

import pytest
from dvc.repo import Repo

from rescind.domain.errors import RunFailed
from rescind.flows.erase import erase_flow
from rescind.flows.train import train_flow
from rescind.flows.verify import verify
from rescind.service.receipts import receipt_of
from support.workspaces import files_holding, request, states

PERSON = "'s123'"


def configure(workspace, section, **values):
    with Repo(str(workspace.root)) as repo, repo.config.edit() as config:
        config[section].update(values)


def dvc(workspace, command, *arguments, **options):
    with Repo(str(workspace.root)) as repo:
        getattr(repo, command)(*arguments, **options)


def erased(workspace, subject="s123"):
    request(workspace, "subject", subject)
    erase_flow(str(workspace.root))


@pytest.fixture
def remote(workspace, tmp_path):
    configure(workspace, "remote", disk={"url": str(tmp_path / "disk")})
    dvc(workspace, "push", remote="disk")
    return tmp_path / "disk"


@pytest.mark.parametrize("is_marked", [False, True])
def test_an_empty_mount_point_is_not_taken_for_a_purged_remote(workspace, remote, is_marked):
    if is_marked:
        erased(workspace, "s1")
        dvc(workspace, "push", remote="disk")
    unmounted = remote.rename(remote.with_name("unmounted"))
    remote.mkdir()
    with pytest.raises(RunFailed, match="neither this workspace's marker nor its data"):
        erased(workspace)
    assert states(workspace)[-1] == "open" and verify(workspace.root)["DVC cache and remotes"]
    assert not list(remote.iterdir())

    unmounted.replace(remote)
    erase_flow(str(workspace.root))
    assert (states(workspace)[-1], files_holding(remote, PERSON)) == ("closed", set())
    assert not any(verify(workspace.root).values())


def test_a_folder_that_cannot_be_read_stops_the_purge(workspace, remote, monkeypatch):
    scandir, closed = os.scandir, str(next(remote.glob("files/md5/*")))
    # The tests may run as root, whom no permission stops.
    monkeypatch.setattr(os, "scandir", lambda path=".": scandir(path) if str(path) != closed else scandir("/dev/null"))
    with pytest.raises(RunFailed, match="DVC remote disk could not be"):
        erased(workspace)
    assert states(workspace) == ["open"]


def test_a_remote_behind_http_cannot_be_vouched_for(workspace):
    configure(workspace, "remote", web={"url": "http://127.0.0.1:9/data"})
    with pytest.raises(RunFailed, match="neither listed nor deleted"):
        erased(workspace)
    assert states(workspace) == ["open"]


def test_an_earlier_cache_folder_is_purged_or_else_named(workspace, tmp_path):
    for name in ("first", "gone", "last"):
        configure(workspace, "cache", dir=str(tmp_path / name))
        train_flow(str(workspace.root))
    assert files_holding(tmp_path / "first", PERSON)
    shutil.rmtree(tmp_path / "gone")
    erased(workspace)
    assert files_holding(tmp_path / "first", PERSON) == set()
    assert any(str(tmp_path / "gone") in text for text in receipt_of(workspace.ledger, "R1")["not_reached"])


def test_what_a_killed_push_left_is_deleted_and_other_projects_leftovers_stay(workspace, remote):
    (shard,) = [remote / name for name in files_holding(remote, PERSON)]
    content = shard.read_bytes()
    for name, left in {"whole": content, "half": content[: len(content) // 2], "theirs": content[::-1]}.items():
        shard.with_name(f".{name}.tmp").write_bytes(left)
    erased(workspace)
    assert [path.name for path in remote.rglob("*.tmp")] == [".theirs.tmp"]


def test_a_folder_of_the_user_s_own_with_files_named_like_shards_is_left_alone(workspace, remote):
    (own := workspace.root / "exports").mkdir()
    for path in workspace.shards.iterdir():
        (own / path.name).write_text(f"my own {path.name}")
    (own / "thesis.txt").write_text("my own thesis")
    dvc(workspace, "add", str(own))
    dvc(workspace, "push", remote="disk")
    theirs = [files_holding(folder, "my own") for folder in (remote, workspace.root / ".dvc/cache")]
    erased(workspace)
    assert [files_holding(folder, "my own") for folder in (remote, workspace.root / ".dvc/cache")] == theirs
    assert len(theirs[0]) == 7 and files_holding(remote, PERSON) == set()


def test_the_data_that_a_killed_experiment_checked_out_is_deleted(workspace):
    shutil.copytree(workspace.shards, workspace.root / ".dvc/tmp/exps/standalone/tmpabc/data/shards")
    erased(workspace)
    assert files_holding(workspace.root, PERSON) == set()
