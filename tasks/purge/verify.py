"""Look through every store for what an erasure removed. Changes nothing."""

from collections.abc import Iterator

from ...algorithms.core.model import Model
from ...algorithms.core.state_store import StateStore
from ...algorithms.federation.scope import Scope
from ...algorithms.models.closed_form import Statistics, is_closed_form, solver_for
from ...backends.ledger.ledger import Fact
from ...backends.versioning.objects import file_ids
from ...domain.errors import CheckFailed, RescindError
from ...domain.guarantees import GuaranteeKind
from ...domain.params.timing import as_trained
from ...domain.progress import progress
from ...domain.requests import RequestState
from ...service.aliases import moved_aliases
from ...service.endpoints import stale_endpoints
from ...service.receipts import check_ledger
from ..context import Run
from .site_folders import SiteFolders
from .stored_data import StoredData
from .stores import stores


def verify_workspace(run: Run) -> dict[str, list[str]]:
    """The errors that each check found. A check that cannot be made is an error too."""
    checks = {
        "receipts": lambda: check_ledger(run.workspace).errors,
        "aliases": lambda: moved_aliases(run.workspace),
        "champion": lambda: _champion(run),
        "sums": lambda: _sums(run),
        "shards": lambda: _shards(run),
        "endpoints": lambda: stale_endpoints(run.ledger, run.params.registry.endpoints),
        "inbox": lambda: _inbox(run),
    }
    # The sites are asked first, since the other checks go by what they report.
    finds = {store.name: store.find for store in stores(run)}
    first = {name: find for name, find in finds.items() if name == SiteFolders.name}
    checks = first | checks | finds
    found = {}
    for name, check in checks.items():
        progress.info("Checking the %s", name)
        try:
            found[name] = list(check())
        except (RescindError, OSError) as error:
            found[name] = [str(error)]
    return found


def anything_is_back(run: Run) -> bool:
    return any(error for store in stores(run) for error in store.find())


def refuse_if_data_is_back(run: Run) -> None:
    """Call before a run that would version the stored data anew, or could close a request."""
    if run.ledger.requests(RequestState.DATA_ERASED):
        errors = (error for store in stores(run) if not store.waits_for_release for error in store.find())
    else:
        errors = StoredData(run).find_records()
    if error := next(errors, None):
        raise CheckFailed(error)


def _champion(run: Run) -> Iterator[str]:
    if champion := run.ledger.snapshot().champion:
        if Model.digest_in(folder := run.workspace.model_folder(champion.token)) != champion.model_digest:
            yield f"{folder} does not hold version {champion.number}. Restore it, or run `rescind train`."
        if not run.registry.holds(champion, Model.digest_in):
            yield f"MLflow's artifacts do not hold version {champion.number}. Restore them, or run `rescind train`."


def _sums(run: Run) -> Iterator[str]:
    """The full check of a closed-form model, of which an erasure makes only a cheap one."""
    snapshot = run.ledger.snapshot()
    version = snapshot.newest_live
    if not (version and version.guarantee.kind is GuaranteeKind.EXACT and version.data_after == run.data_digest):
        return
    params, state_store = as_trained(run.params, version.params), StateStore(run.workspace.state_folder(version.token))
    if is_closed_form(params) and solver_for(params).subtracts and state_store.has(Statistics.name):
        absent = frozenset(request.selector for request in snapshot.requests if request.id in version.excludes)
        for error in solver_for(params).errors_in_full(
            run.federation.within(Scope(absent)), state_store, run.model_of(version)
        ):
            yield f"Version {version.number} is not what its records give. {error} Run `rescind train`."


def _shards(run: Run) -> Iterator[str]:
    known = run.ledger.known(Fact.DATA_OBJECT)
    for path in (path for path, md5 in file_ids(run.sites.shards).items() if md5 not in known):
        yield f"{path} is damaged, or newer than the ledger. `dvc checkout --force` restores the recorded one."


def _inbox(run: Run) -> Iterator[str]:
    if any(run.workspace.unreadable_requests.glob("*")):
        yield f"{run.workspace.unreadable_requests} holds request files that may name people. Mend or delete them."
