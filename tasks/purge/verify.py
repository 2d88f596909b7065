"""Look through every store for what an erasure removed. Changes nothing."""

from collections.abc import Iterable, Iterator
from pathlib import Path

from ...algorithms.core.model import Model
from ...algorithms.core.state_store import StateStore
from ...algorithms.federation.deletion import cached_names, count_matches
from ...backends import versioning
from ...domain.errors import CheckFailed, RescindError
from ...domain.manifest import FILE_NAME
from ...domain.progress import progress
from ...domain.requests import ERASED_STATES, Request, RequestState, id_ranges
from ...domain.versions import Status
from ...service.aliases import moved_aliases
from ...service.receipts import check_ledger
from ..context import Run
from .ray_nodes import node_errors

_AGAIN = "Run `rescind erase`."


def verify_workspace(run: Run) -> dict[str, list[str]]:
    """The faults of each check. One that cannot be made is a fault too."""
    checks = {
        "receipts": lambda run: check_ledger(run.workspace).errors,
        "aliases": lambda run: moved_aliases(run.workspace),
        "champion": _champion,
        "inbox": _inbox,
        **_STORES,
    }
    found = {}
    for name, check in checks.items():
        progress.info("Checking the %s", name)
        try:
            found[name] = list(check(run))
        except RescindError as error:
            found[name] = [str(error)]
    return found


def anything_is_back(run: Run) -> bool:
    return any(fault for check in _STORES.values() for fault in check(run))


def refuse_if_data_is_back(run: Run) -> None:
    """Before a run that would version the stored data anew, or could close a request."""
    may_close = run.ledger.requests(RequestState.DATA_ERASED)
    for check in (_records, _data_versions, _caches, node_errors) if may_close else (_records,):
        if fault := next(check(run), None):
            raise CheckFailed(fault)


def erased_requests(run: Run) -> list[Request]:
    return run.ledger.requests(*ERASED_STATES)


def with_stored_records(run: Run, requests: list[Request]) -> list[Request]:
    replies = run.everywhere(count_matches, selectors={one.selector for one in requests}, held=())
    return [one for one in requests if any(reply.records[one.selector] for reply in replies)]


def stray_shards(run: Run) -> list[Path]:
    found = set(filter(Path.is_file, run.workspace.shards.rglob("*")))
    return sorted(found - {run.workspace.shards / FILE_NAME, *run.shards.files})


def stray_features(run: Run) -> list[Path]:
    """Those that no stored record gives."""
    files = list(run.workspace.features.glob("*/*"))
    known = set().union(*run.everywhere(cached_names)) if files else set()
    return [path for path in files if path.name not in known]


def stale_models(run: Run) -> list[Path]:
    """Shadow models and unfinished trainings, of any data version but the stored one."""
    found = [*run.workspace.audits.glob("*"), *run.workspace.resumable.glob("*")]
    return [path for path in found if path.name != run.audit_cache.name]


def _records(run: Run) -> Iterator[str]:
    if back := with_stored_records(run, erased_requests(run)):
        yield f"Records of {id_ranges(one.id for one in back)} are in the stored data. {_AGAIN}"


def _data(run: Run) -> Iterator[str]:
    yield from _records(run)
    yield from _listed(run, stray_shards(run), "is no part of the stored data")
    left = [path for folder in (run.workspace.staging, run.workspace.scratch) for path in folder.glob("*")]
    said_gone = run.ledger.requests(*ERASED_STATES, RequestState.UNMATCHED)
    yield from _listed(run, left if said_gone else (), "was left by a run that stopped, or restored")


def _data_versions(run: Run) -> Iterator[str]:
    for store, count in versioning.count_old_data(run.workspace).items():
        if count:
            yield f"The {store} holds {count} files of old data versions. {_AGAIN}"


def _caches(run: Run) -> Iterator[str]:
    yield from _listed(run, stray_features(run), "holds features of no stored record")
    yield from _listed(run, stale_models(run), "holds models of older data")


def _models(run: Run) -> Iterator[str]:
    workspace, erased = run.workspace, erased_requests(run)
    live = [version for version in run.ledger.versions() if version.status.has_weights]
    unkept = set(workspace.versions.glob("*")) - {workspace.versions / one.token for one in live}
    yield from _listed(run, sorted(unkept), "holds a model that the ledger does not keep")
    for place in run.registry.unkept_weights(live) if workspace.versions.exists() or live else ():
        yield f"{place} holds a model that the ledger does not keep. {_AGAIN}"
    for version in live:
        seen = [one for one in erased if one.id not in version.excludes]
        if closed := [one.id for one in seen if one.state is RequestState.CLOSED]:
            yield f"Version {version.number} has seen the data of {id_ranges(closed)}, and still has its weights."
        if seen and StateStore(workspace.state_folder(version.token)).names(""):
            yield f"Version {version.number} has stored updates or statistics from before an erasure. {_AGAIN}"


def _champion(run: Run) -> Iterator[str]:
    if champion := run.ledger.holder_of(Status.CHAMPION):
        if Model.digest_in(folder := run.workspace.model_folder(champion.token)) != champion.model_digest:
            yield f"{folder} does not hold version {champion.number}. Restore it, or run `rescind train`."
        if not run.registry.holds(champion):
            yield f"MLflow's artifacts do not hold version {champion.number}. Restore them, or run `rescind train`."


def _inbox(run: Run) -> Iterator[str]:
    if any(run.workspace.unreadable_requests.glob("*")):
        yield f"{run.workspace.unreadable_requests} holds request files that may name people. Mend or delete them."


def _listed(run: Run, paths: Iterable[Path], fault: str) -> Iterator[str]:
    if names := [path.relative_to(run.workspace.root).as_posix() for path in paths]:
        yield f"{names[0]} {fault}{f', like {len(names) - 1:,} more' if names[1:] else ''}. {_AGAIN}"


_STORES = {
    "stored data": _data,
    "DVC cache and remotes": _data_versions,
    "caches": _caches,
    "models": _models,
    "Ray nodes": node_errors,
}
