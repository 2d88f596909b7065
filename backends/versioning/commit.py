"""Record data versions in DVC and git, in a way that a later run can finish."""

import os
import shutil
import subprocess
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, cast

from dvc.repo import Repo, lock_repo

from ...algorithms.federation.shards import Shards
from ...domain.errors import RunFailed
from ...domain.keyed import digest_of
from ..extras import require_servers_extra
from ..ledger.ledger import Fact
from ..params_file import read_params
from ..workspace import IGNORED_BY_GIT, Workspace
from .objects import PARTIAL, file_ids, reporting_dvc_errors, repository
from .places import address_of, remember_places

STAGES = Path(__file__).with_name("stages.yaml")
_RECORDED = (".gitignore", ".dvcignore", ".dvc/config", ".dvc/.gitignore", "dvc.yaml", "dvc.lock", "params.yaml")
_METRICS = ("metrics/validation.json", "metrics/model.json", "metrics/training.json")
_GIT_SETTINGS = ("user.name=Rescind", "user.email=rescind@localhost", "commit.gpgsign=false", "gc.autoDetach=false")


def start_versioning(workspace: Workspace) -> None:
    _run(workspace, "git", "init", "--quiet")
    with (workspace.root / ".gitignore").open("a") as ignored:
        ignored.write("\n".join(["", *IGNORED_BY_GIT, ""]))
    with reporting_dvc_errors():
        Repo.init(str(workspace.root)).close()
    (workspace.root / ".dvc" / "config").write_text("[core]\n    analytics = false\n    check_update = false\n")
    shutil.copyfile(STAGES, workspace.root / "dvc.yaml")


def record(workspace: Workspace, stages: Sequence[str], message: str) -> None:
    """Tell DVC that these stages' outputs are current, and commit Rescind's own files to git."""
    workspace.link_command()
    with _undone_if_interrupted(workspace):
        with repository(workspace) as repo:
            remember_places(workspace, repo)
            _copy_to_cache(workspace, repo)
            # The stages of the user's own, on which Rescind's may depend, are not Rescind's to vouch for.
            own = [repo.stage.load_one(str(workspace.root / "dvc.yaml"), name) for name in stages]
            with lock_repo(repo):
                for stage in own:
                    stage.save()
                    stage.commit(relink=False)
                own[0].dvcfile.dump_stages(own, update_pipeline=False)
        paths = [path for path in (*_RECORDED, *_METRICS) if (workspace.root / path).exists()]
        if workspace.commits and _run(workspace, "git", "status", "--porcelain", "--", *paths):
            _run(workspace, "git", "add", "--force", "--", *paths)
            git = ("git", *(part for setting in _GIT_SETTINGS for part in ("-c", setting)))
            _run(workspace, *git, "commit", "--quiet", "--no-verify", "--message", message, "--", *paths)


def push(workspace: Workspace) -> None:
    """Copy the recorded data to `servers.data`, if that is set."""
    if (address := read_params(workspace.params_file).servers.data) is None:
        return
    require_servers_extra("dvc_s3")
    # An earlier address keeps its own remote, and so is still purged. Outside git, no old revision can drop one.
    name = f"rescind-{digest_of(address)[:8]}"
    with repository(workspace) as repo:
        if name not in repo.config["remote"]:
            with cast(Any, repo.config).edit("local") as config:
                config["remote"][name], config["core"]["remote"] = {"url": address}, name
        workspace.ledger.remember(Fact.DATA_REMOTE, [address_of({"url": address})])
        try:
            repo.push(str(workspace.shards), remote=name)
        except Exception as error:
            raise RunFailed(f"The data could not be pushed to {address} ({error}). Check servers.data.") from error


def was_interrupted(workspace: Workspace) -> bool:
    return _lock_before(workspace).exists()


@contextmanager
def _undone_if_interrupted(workspace: Workspace) -> Iterator[None]:
    """DVC rewrites its files in place, and a git that is killed leaves its locks."""
    lock, before = workspace.root / "dvc.lock", _lock_before(workspace)
    if was_interrupted(workspace):
        shutil.copyfile(before, lock)
        git = workspace.root / ".git"
        git_locks = [*git.glob("*.lock"), *git.glob("refs/**/*.lock")] if workspace.commits else []
        for path in (workspace.root / ".dvc" / "tmp" / "rwlock", *git_locks):
            path.unlink(missing_ok=True)
    else:
        before.with_suffix(PARTIAL).write_bytes(lock.read_bytes() if lock.exists() else b"")
        before.with_suffix(PARTIAL).replace(before)
    yield
    before.unlink()


def _lock_before(workspace: Workspace) -> Path:
    return workspace.private / "dvc.lock.before"


def _copy_to_cache(workspace: Workspace, repo: Repo) -> None:
    """DVC would copy under a random name, and what a crash left of that, no purge could tell from another project's."""
    cache = repo.cache.local
    for path, md5 in file_ids(Shards.open(workspace.shards)).items():
        if not (target := Path(cache.oid_to_path(md5))).exists():
            cache.makedirs(str(target.parent))
            shutil.copyfile(path, target.with_suffix(PARTIAL)).replace(target)
            cache.protect(str(target))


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
