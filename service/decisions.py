"""Promote or reject a version in the ledger. A release then makes the workspace agree with it."""

from ..backends.ledger import Ledger
from ..domain.errors import Conflict
from ..domain.keyed import digest_of
from ..domain.lifecycle import Transition, check_promotion, check_rejection
from ..domain.requests import PENDING_STATES
from ..domain.versions import Status


def promote(ledger: Ledger, number: int, reason: str | None, who: str | None) -> None:
    """`who` is None for a promotion by policy."""
    with ledger.transaction():
        version, snapshot = ledger.version(number), ledger.snapshot()
        check_promotion(version, snapshot, has_reason=bool(reason))
        if version.status is not Status.CHAMPION:
            if snapshot.champion:
                ledger.set_status(snapshot.champion, Status.ARCHIVED)
            ledger.set_status(version, Status.CHAMPION, _decision(reason, who))


def reject(ledger: Ledger, number: int, reason: str | None, who: str) -> None:
    with ledger.transaction():
        check_rejection(version := ledger.version(number))
        ledger.set_status(version, Status.REJECTED, _decision(reason, who))
        served = [request for request in ledger.requests(*PENDING_STATES) if request.model_version == number]
        ledger.move(served, Transition.LOSE_VERSION, {"version": number})


def review_state(ledger: Ledger, number: int) -> str:
    """A token of all that a review page's decision rests on."""
    with ledger.transaction():
        version, champion = ledger.version(number), ledger.snapshot().champion
        changes = len(ledger.events(version))
    return digest_of([version.model_digest, version.status, changes, champion and champion.number])[:24]


def check_not_stale(ledger: Ledger, number: int, seen: str | None) -> None:
    if seen is not None and seen != review_state(ledger, number):
        raise Conflict(
            f"Version {number} or the champion has changed since you looked, so nothing was decided. Look again."
        )


def _decision(reason: str | None, who: str | None) -> dict[str, str | None]:
    return {"by": "policy" if who is None else "reviewer", "who": who, "reason": reason}
