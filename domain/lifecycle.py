"""The life cycle of requests and versions: both state machines, the promotion policy, and who may do what now."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from datetime import date
from enum import StrEnum

from .errors import CheckFailed, InputError, RescindError
from .gate import Verdict
from .guarantees import GuaranteeKind
from .requests import PENDING_STATES, Request, RequestState, id_ranges
from .snapshot import Snapshot
from .suppression import served_by
from .versions import TRAINED, Status, Version


class IllegalTransition(InputError):
    """A request or a version was asked to make a move that the life cycle does not have."""


class Phase(StrEnum):
    """Where a request stands. The stored states `open` and `data_erased` each hold two phases."""

    FILED = "filed"
    HELD = "held"
    REFUSED = "refused"
    UNMATCHED = "unmatched"
    COMMITTED = "committed"
    """Past the point of no return: the purge is owed."""
    AWAITING_REVIEW = "awaiting review"
    AWAITING_MODEL = "awaiting a model"
    CLOSED = "closed"


class Transition(StrEnum):
    """A request's move. Its value is the event that the ledger stores."""

    HOLD = "held"
    RELEASE = "released"
    REFUSE = "refused"
    FIND_NOTHING = "unmatched"
    COMMIT_WITHOUT_MODEL = "resolved"
    UNLEARN = "unlearned"
    PURGE = "data_erased"
    LOSE_VERSION = "rejected"
    CLOSE = "closed"


_AWAITING = (Phase.AWAITING_REVIEW, Phase.AWAITING_MODEL)

REQUEST_TRANSITIONS: Mapping[Transition, Sequence[Phase]] = {
    Transition.HOLD: (Phase.FILED,),
    Transition.RELEASE: (Phase.HELD,),
    Transition.REFUSE: (Phase.FILED, Phase.HELD, Phase.UNMATCHED),
    Transition.FIND_NOTHING: (Phase.FILED,),
    Transition.COMMIT_WITHOUT_MODEL: (Phase.FILED,),
    Transition.UNLEARN: (Phase.FILED, *_AWAITING),
    Transition.PURGE: (Phase.COMMITTED,),
    Transition.LOSE_VERSION: (Phase.COMMITTED, Phase.AWAITING_REVIEW),
    Transition.CLOSE: _AWAITING,
}
"""The phases from which each move may be made. `advance` says where it leads."""

VERSION_TRANSITIONS: Mapping[Status, Sequence[Status]] = {
    Status.CHALLENGER: (Status.CHAMPION, Status.ARCHIVED, Status.RETIRED, Status.REJECTED),
    Status.CHAMPION: (Status.ARCHIVED,),
    Status.ARCHIVED: (Status.CHAMPION, Status.RETIRED),
    Status.RETIRED: (),
    Status.REJECTED: (),
}
"""Where each status may lead. Every version starts as the challenger."""


class Action(StrEnum):
    """What a person can ask for."""

    HOLD = "hold"
    RELEASE = "release"
    REFUSE = "refuse"
    EXTEND = "extend"
    PROMOTE = "promote"
    PROMOTE_WITH_REASON = "promote with a reason"
    REJECT = "reject"


_MOVES = {Action.HOLD: Transition.HOLD, Action.RELEASE: Transition.RELEASE, Action.REFUSE: Transition.REFUSE}


def phase(request: Request) -> Phase:
    if request.state is RequestState.OPEN:
        return Phase.COMMITTED if request.is_committed else Phase.FILED
    if request.state is RequestState.DATA_ERASED:
        return Phase.AWAITING_MODEL if request.model_version is None else Phase.AWAITING_REVIEW
    return Phase(request.state)


def advance(
    request: Request, transition: Transition, today: date, *, records: int | None = None, version: int | None = None
) -> Request:
    """The request after the move. `records` is its count of stored records, and `version` the one that serves it."""
    if phase(request) not in (sources := REQUEST_TRANSITIONS[transition]):
        allowed = " or ".join("open" if source is Phase.FILED else source for source in sources)
        stands = Phase.COMMITTED if request.is_committed else request.state
        raise IllegalTransition(f"{request.id} is {stands}. Only a request that is {allowed} can be {transition}.")
    # Another time zone can put today before a day that is already recorded.
    day = max(today, request.data_erased_on or request.received)
    counted = request.records if records is None else records
    match transition:
        case Transition.HOLD | Transition.REFUSE:
            return replace(request, state=RequestState(transition))
        case Transition.RELEASE:
            return replace(request, state=RequestState.OPEN)
        case Transition.FIND_NOTHING:
            return replace(request, state=RequestState.UNMATCHED, records=0)
        case Transition.COMMIT_WITHOUT_MODEL if counted is not None:
            return replace(request, records=counted)
        case Transition.UNLEARN if counted is not None and version is not None:
            return replace(request, records=counted, model_version=version)
        case Transition.PURGE:
            return replace(request, state=RequestState.DATA_ERASED, data_erased_on=day)
        case Transition.LOSE_VERSION:
            return replace(request, model_version=None)
        case Transition.CLOSE:
            return replace(request, state=RequestState.CLOSED, closed_on=day, model_version=version)
    raise IllegalTransition(f"{request.id} cannot be {transition} without its count of records and its version.")


def check_status_change(version: Version, status: Status, snapshot: Snapshot) -> None:
    if status not in VERSION_TRANSITIONS[version.status]:
        raise IllegalTransition(f"Version {version.number} is {version.status}, so it cannot become {status}.")
    if status is Status.CHAMPION and snapshot.champion:
        raise IllegalTransition(f"Version {snapshot.champion.number} is the champion, and there is only one.")


def check_officer_move(request: Request, transition: Transition, snapshot: Snapshot, today: date) -> None:
    """Raises unless the request may be held, released or refused now."""
    if any(other.is_committed for other in snapshot.requests):
        raise InputError("An erasure stopped before it had purged its data. Run `rescind erase` to finish it first.")
    advance(request, transition, today)


def check_extension(request: Request, today: date) -> None:
    if request.state not in PENDING_STATES or request.extended:
        raise InputError(f"{request.id} is {'extended already' if request.extended else request.state}.")
    if today > request.due:
        raise InputError(f"{request.id} was due on {request.due}. Notice of an extension must be given by then.")


def promotes_itself(version: Version, promotion: str, snapshot: Snapshot, *, is_offer: bool = False) -> bool:
    """Whether a new version needs no reviewer. `promotion` is erase.promotion. An offer comes from a comparison."""
    if is_offer or version.verdict is not Verdict.PASS:
        return False
    if version.method == TRAINED:
        return promotion == "auto" or snapshot.champion is None
    return promotion == "auto" and version.guarantee.kind is not GuaranteeKind.EMPIRICAL


def check_promotion(version: Version, snapshot: Snapshot, *, has_reason: bool) -> None:
    """Raises unless the version may be the champion. The champion may be promoted again, which changes nothing."""
    name, reasons = f"Version {version.number}", " ".join(version.reasons)
    if seen := {request.id for request in snapshot.erased} - set(version.excludes):
        raise CheckFailed(f"{name} has seen the data of {id_ranges(seen)}, so it cannot be promoted.")
    if not version.status.has_weights:
        raise CheckFailed(f"{name} is {version.status} and its weights are deleted.")
    if version.verdict is Verdict.FAIL:
        raise CheckFailed(
            f"{name} failed its gate, so it cannot be promoted. {reasons} Run `rescind erase` to retrain from scratch."
        )
    if has_reason or version.status is Status.CHAMPION:
        return
    if version.verdict is Verdict.INCONCLUSIVE:
        raise CheckFailed(
            f"The evidence for version {version.number} is inconclusive. {reasons} "
            "To accept it all the same, say why with --reason. The receipts will show that reason."
        )
    closed = snapshot.in_state(RequestState.CLOSED)
    served = {request.id for request in served_by(version, closed, snapshot)}
    if undone := {request.id for request in closed} - served:
        raise CheckFailed(f"{name} was not made to suppress {id_ranges(undone)}. Give a --reason.")


def check_rejection(version: Version) -> None:
    if version.status is not Status.CHALLENGER:
        raise IllegalTransition(f"Version {version.number} is {version.status}. Only the challenger can be rejected.")


def requests_to_close(snapshot: Snapshot) -> list[Request]:
    """The purged requests that the champion answers. They close once `versions_to_retire` are deleted."""
    waiting = snapshot.in_state(RequestState.DATA_ERASED)
    if snapshot.champion:
        return served_by(snapshot.champion, waiting, snapshot)
    # With no champion yet, a challenger's requests still wait for its review.
    return [] if snapshot.challenger else waiting


def versions_to_retire(snapshot: Snapshot) -> list[Version]:
    """The versions that saw the data of a closing request, and replaced inexact ones, which may hold traces."""
    closing = {request.id for request in requests_to_close(snapshot)}
    return [
        version
        for version in snapshot.with_weights
        if closing - set(version.excludes)
        or (version.status is Status.ARCHIVED and version.guarantee.kind is not GuaranteeKind.EXACT)
    ]


def allowed_actions(subject: Request | Version, snapshot: Snapshot, today: date) -> list[Action]:
    """What may be done with a request or a version now. Hints and buttons come from here."""
    if isinstance(subject, Request):
        return [action for action in (*_MOVES, Action.EXTEND) if _is_allowed(action, subject, snapshot, today)]
    promotions = (Action.PROMOTE, Action.PROMOTE_WITH_REASON) if subject.status is not Status.CHAMPION else ()
    easiest = [action for action in promotions if _is_allowed(action, subject, snapshot, today)][:1]
    return easiest + [Action.REJECT] * _is_allowed(Action.REJECT, subject, snapshot, today)


def _is_allowed(action: Action, subject: Request | Version, snapshot: Snapshot, today: date) -> bool:
    """Asks the very check that the action must pass, so that a hint never differs from what happens."""
    try:
        match subject, action:
            case Request(), Action.EXTEND:
                check_extension(subject, today)
            case Request(), _:
                check_officer_move(subject, _MOVES[action], snapshot, today)
            case Version(), Action.REJECT:
                check_rejection(subject)
            case Version(), _:
                check_promotion(subject, snapshot, has_reason=action is Action.PROMOTE_WITH_REASON)
    except RescindError:
        return False
    return True
