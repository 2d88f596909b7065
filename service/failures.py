"""An erasure that stopped with an error, as the requests that wait for it remember it."""

from collections.abc import Iterator, Sequence

from ..backends.ledger import Ledger
from ..backends.ledger.ledger import now
from ..domain.errors import RescindError
from ..domain.requests import RUN_FAILED, Request, RequestState, id_ranges


def note_failure(ledger: Ledger, error: Exception) -> None:
    """The same reason is noted once a day."""
    pending = ledger.requests(RequestState.OPEN, RequestState.DATA_ERASED)
    latest = {request_id: (event.at[:10], event.detail) for request_id, event in ledger.request_events(RUN_FAILED)}
    detail = {"reason": reason_of(error)}
    ledger.annotate([one for one in pending if latest.get(one.id) != (now()[:10], detail)], RUN_FAILED, detail)


def reason_of(error: Exception) -> str:
    """Only Rescind's own messages are known to hold no identity."""
    cause = f" ({error.strerror})" if isinstance(error, OSError) else ""
    return error.one_line if isinstance(error, RescindError) else f"{type(error).__name__}{cause}."


def failure_warnings(ledger: Ledger, pending: Sequence[Request]) -> Iterator[str]:
    waiting = {request.id for request in pending if request.state is RequestState.OPEN}
    if failed := {one: event for one, event in ledger.request_events(RUN_FAILED) if one in waiting}:
        last = max(failed.values(), key=lambda event: event.at)
        yield f"An erasure of {id_ranges(failed)} stopped on {last.at[:10]}. {last.detail['reason']}"
