"""Requests that match nothing, though a stored id is nearly theirs. The ledger gets that fact, and neither id."""

from collections.abc import Collection, Iterator

from ..backends.ledger import Ledger
from ..backends.workspace import Workspace
from ..domain.pseudonyms import canonical
from ..domain.requests import RequestKind, RequestState, id_ranges
from ..domain.spellings import NearMiss, in_words, loosely, near_misses
from .spellings import ids_like

NEAR_MISS = "near_miss"
ADVICE = "If that one was meant, file it as stored, with the same date received, and refuse this request."
_UNSETTLED = (RequestState.OPEN, RequestState.HELD, RequestState.UNMATCHED)


def find_near_misses(
    workspace: Workspace, wanted: Collection[tuple[RequestKind, str]]
) -> dict[tuple[RequestKind, str], NearMiss]:
    found = {}
    for kind in {kind for kind, _ in wanted}:
        typed = {value: canonical(value) for its_kind, value in wanted if its_kind is kind}
        misses = near_misses(set(typed.values()), set(ids_like(workspace, kind, loosely([*typed.values()]))))
        found |= {(kind, value): misses[spelling] for value, spelling in typed.items() if spelling in misses}
    return found


def hint_for(kind: RequestKind, miss: NearMiss) -> str:
    count = "one" if len(miss.stored) == 1 else len(miss.stored)
    return (
        f"When it was filed, no stored {kind} had that id, but {count} differed only by {in_words(miss.differences)}."
    )


def hints(ledger: Ledger) -> dict[str, str]:
    """The hint of each request that is neither refused nor served."""
    unsettled = {request.id for request in ledger.requests(*_UNSETTLED)}
    return {
        request: event.detail["reason"] for request, event in ledger.request_events(NEAR_MISS) if request in unsettled
    }


def hint_lines(by_request: dict[str, str]) -> Iterator[str]:
    """One line for all the requests that have the same hint."""
    for hint in dict.fromkeys(by_request.values()):
        yield f"{id_ranges(request for request, its_hint in by_request.items() if its_hint == hint)}: {hint} {ADVICE}"
