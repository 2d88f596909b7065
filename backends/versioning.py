"""DVC and git: record data versions, and delete old ones."""

import json
import logging
import os
import shutil
import subprocess
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from dvc.exceptions import DvcException
from dvc.repo import Repo

from ..domain.errors import RunFailed
from .workspace import IGNORED_BY_GIT, Workspace

STAGES = Path(__file__).with_name("stages.yaml")
_RECORDED = (".gitignore", ".dvcignore", ".dvc/config", ".dvc/.gitignore", "dvc.yaml", "dvc.lock", "params.yaml")
_METRICS = ("metrics/validation.json", "metrics/model.json")

# DVC prints its advice for the command line on standard output.
logging.getLogger("dvc").setLevel(logging.WARNING)


def start_versioning(workspace: Workspace) -> None:
    _run(workspace, "git", "init", "--quiet")
    with (workspace.root / ".gitignore").open("a") as ignored:
        ignored.write("\n".join(["", *IGNORED_BY_GIT, ""]))
    with _reporting_dvc_errors():
        Repo.init(str(workspace.root)).close()
    (workspace.root / ".dvc" / "config").write_text("[core]\n    analytics = false\n    check_update = false\n")
    shutil.copyfile(STAGES, workspace.root / "dvc.yaml")


def record(workspace: Workspace, stages: Sequence[str], message: str) -> None:
    """Tell DVC that the stages' outputs are current, and commit Rescind's own files to git."""
    workspace.link_command()
    with _reporting_dvc_errors(), Repo(str(workspace.root)) as repo:
        for stage in stages:
            repo.commit(f"{workspace.root / 'dvc.yaml'}:{stage}", force=True)
    paths = [path for path in (*_RECORDED, *_METRICS) if (workspace.root / path).exists()]
    if workspace.commits and _run(workspace, "git", "status", "--porcelain", "--", *paths):
        _run(workspace, "git", "add", "--force", "--", *paths)
        author = ("-c", "user.name=Rescind", "-c", "user.email=rescind@localhost", "-c", "commit.gpgsign=false")
        _run(workspace, "git", *author, "commit", "--quiet", "--no-verify", "--message", message, "--", *paths)


def delete_objects(workspace: Workspace, md5s: Collection[str]) -> dict[str, int]:
    """Delete these files, and the listings that name them, from the cache and every remote. Returns the counts.

    `dvc gc` cannot do this: it takes no list of files, and would empty a shared cache of other projects' objects.
    """
    return _sweep(workspace, md5s, delete=True)


def count_objects(workspace: Workspace, md5s: Collection[str]) -> dict[str, int]:
    """What `delete_objects` would delete."""
    return _sweep(workspace, md5s, delete=False)


def _sweep(workspace: Workspace, md5s: Collection[str], *, delete: bool) -> dict[str, int]:
    with _reporting_dvc_errors(), Repo(str(workspace.root)) as repo:
        cache = repo.cache.local
        listings = [oid for oid in cache.all() if oid.endswith(".dir") and _lists_any(cache, oid, md5s)]
        found = {"DVC cache": _sweep_store(cache, md5s, delete)}
        # `dvc cache dir` leaves behind what the default cache held.
        default = workspace.root / ".dvc" / "cache" / "files" / "md5"
        for path in default.glob("*/*") if Path(cache.path) != default else ():
            if path.parent.name + path.name in md5s:
                found["DVC cache"] += 1
                if delete:
                    path.unlink()
        for name in repo.config.get("remote", {}):
            found[f"DVC remote {name}"] = _sweep_remote(repo, name, [*md5s, *listings], delete)
        # Last, so that a second try still knows the remotes' listings.
        found["DVC cache"] += _sweep_store(cache, listings, delete)
        return found


def _sweep_remote(repo: Any, name: str, oids: Collection[str], delete: bool) -> int:
    try:
        remote = repo.cloud.get_remote(name)
        # A folder that is not mounted looks just like one that holds nothing.
        if remote.fs.protocol == "local" and not Path(remote.path).is_dir():
            raise FileNotFoundError(f"there is no folder {remote.path}")
        return _sweep_store(remote.odb, oids, delete)
    except Exception as error:
        outcome = "so no request was marked erased" if delete else "so it may hold old data"
        raise RunFailed(
            f"The DVC remote {name!r} could not be {'purged' if delete else 'searched'} ({error}), {outcome}. "
            f"Make it reachable, or if it holds nothing run `dvc remote remove {name}`. Then run the command again."
        ) from error


def _lists_any(store: Any, oid: str, md5s: Collection[str]) -> bool:
    return any(entry.get("md5") in md5s for entry in json.loads(store.fs.read_bytes(store.oid_to_path(oid))))


def _sweep_store(store: Any, oids: Collection[str], delete: bool) -> int:
    paths = [path for path in map(store.oid_to_path, oids) if store.fs.exists(path)]
    for path in paths if delete else ():
        store.fs.remove(path)
    return len(paths)


@contextmanager
def _reporting_dvc_errors() -> Iterator[None]:
    try:
        yield
    except DvcException as error:
        raise RunFailed(f"DVC stopped: {error}") from error


def _run(workspace: Workspace, *command: str) -> str:
    # Inside a git hook, these would point git at another repository.
    environment = {key: value for key, value in os.environ.items() if key not in ("GIT_DIR", "GIT_INDEX_FILE")}
    try:
        done = subprocess.run(
            command, cwd=workspace.root, env=environment, stdin=subprocess.DEVNULL, capture_output=True, text=True
        )
    except FileNotFoundError:
        raise RunFailed(f"{command[0]} is not installed, and a workspace needs it.") from None
    if done.returncode:
        raise RunFailed(f"`{' '.join(command)}` failed in {workspace.root}: {done.stderr.strip() or done.stdout}")
    return done.stdout
