"""Finish the erasures that a crash cut short, and repeat those that a restored backup or git revision undid."""

from ...backends import versioning
from ...backends.ledger.ledger import Fact
from ...domain.progress import progress
from ...domain.requests import ERASED_STATES, RequestState, id_ranges
from ..context import Run, step
from ..purge.purge import purge, purge_stores, stage_retained_data
from ..purge.store import Purge
from ..purge.stored_data import with_stored_records
from ..purge.verify import anything_is_back
from ..release.finish import reconcile


def recover(run: Run) -> list[str] | None:
    """If anything that was erased had come back, returns the requests whose records had."""
    if unfinished := [request for request in run.ledger.requests() if request.is_committed]:
        purge(run, stage_retained_data(run, unfinished))
    is_as_left = run.residence and run.residence.is_as_left
    again = erase_again(run) if not is_as_left and anything_is_back(run) else None
    if unfinished or again is not None or run.ledger.requests(RequestState.DATA_ERASED):
        reconcile(run)
    return again


@step
def erase_again(run: Run) -> list[str]:
    progress.info("Erasing what has come back")
    # An open request for the same records needs them, since a model may have seen them.
    asked_again = {request.selector for request in run.ledger.requests(RequestState.OPEN)}
    erased = [request for request in run.ledger.requests(*ERASED_STATES) if request.selector not in asked_again]
    if back := with_stored_records(run, erased):
        run.ledger.remember(Fact.DATA_OBJECT, versioning.object_ids(run.sites.shards))
    ids = list(dict.fromkeys([*(request.id for request in back), *(run.remote.catch_up() if run.remote else ())]))
    purge_stores(
        run, Purge(f"Erase the data of {id_ranges(ids) or 'old requests'} again", stage_retained_data(run, back))
    )
    run.ledger.annotate(back, "erased_again", {"data_after": run.data_digest})
    return ids
