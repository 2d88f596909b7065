"""Promote or reject a version in the ledger. A release then makes the workspace agree with it."""

from ..backends.ledger import Ledger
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


def _decision(reason: str | None, who: str | None) -> dict[str, str | None]:
    return {"by": "policy" if who is None else "reviewer", "who": who, "reason": reason}
