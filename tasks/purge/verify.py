"""Look through every store for what an erasure removed. Changes nothing."""

from collections.abc import Iterator

from ...algorithms.core.model import Model
from ...backends.ledger.ledger import Fact
from ...backends.versioning.objects import file_ids
from ...domain.errors import CheckFailed, RescindError
from ...domain.progress import progress
from ...domain.requests import RequestState
from ...service.aliases import moved_aliases
from ...service.receipts import check_ledger
from ..context import Run
from .stored_data import StoredData
from .stores import stores


def verify_workspace(run: Run) -> dict[str, list[str]]:
    """The errors that each check found. A check that cannot be made is an error too."""
    checks = {
        "receipts": lambda: check_ledger(run.workspace).errors,
        "aliases": lambda: moved_aliases(run.workspace),
        "champion": lambda: _champion(run),
        "shards": lambda: _shards(run),
        "inbox": lambda: _inbox(run),
        **{store.name: store.find for store in stores(run)},
    }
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


def _shards(run: Run) -> Iterator[str]:
    known = run.ledger.known(Fact.DATA_OBJECT)
    for path in (path for path, md5 in file_ids(run.sites.shards).items() if md5 not in known):
        yield f"{path} is damaged, or newer than the ledger. `dvc checkout --force` restores the recorded one."


def _inbox(run: Run) -> Iterator[str]:
    if any(run.workspace.unreadable_requests.glob("*")):
        yield f"{run.workspace.unreadable_requests} holds request files that may name people. Mend or delete them."
