"""Filing requests and changing their state. Loads no heavy library, so that these commands answer at once."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date
from itertools import product

from ..backends.limits import check_request_count
from ..backends.workspace import Workspace
from ..domain import schema
from ..domain.deadlines import Regime, due_date
from ..domain.errors import InputError
from ..domain.goals import Goal
from ..domain.manifest import Manifest, shard_file
from ..domain.requests import PENDING_STATES, Request, RequestKind, RequestState, Selector
from ..domain.spellings import NearMiss
from .near_misses import NEAR_MISS, find_near_misses, hint_for

_SHOWN_DIGITS = 12


@dataclass(frozen=True)
class DeletionRequest:
    """A request as it arrives, with the identity still in it."""

    kind: RequestKind
    value: str
    received: date
    regime: Regime = Regime.GDPR
    goal: Goal = Goal.MATCH_RETRAIN

    def __post_init__(self) -> None:
        object.__setattr__(self, "kind", RequestKind(self.kind))
        object.__setattr__(self, "regime", Regime(self.regime))
        object.__setattr__(self, "goal", Goal(self.goal))


@dataclass(frozen=True)
class Filed:
    request: Request
    is_new: bool
    near_miss: NearMiss | None = None


def file_requests(workspace: Workspace, wishes: Sequence[DeletionRequest]) -> list[Filed]:
    """Files all or none. A wish that is already pending, or was filed with the same date, is not filed twice."""
    check_request_count("The batch", len(wishes))
    for wish in wishes:
        check_request(wish)
    manifest, ledger, filed = Manifest.read(workspace.shards), workspace.ledger, []
    misses = find_near_misses(workspace.shards, [(wish.kind, wish.value) for wish in wishes])
    with ledger.transaction():
        known: dict[Selector, list[Request]] = {}
        for request in ledger.requests():
            known.setdefault(request.selector, []).append(request)
        for wish in wishes:
            selector, shown = selector_for(workspace, manifest, wish.kind, wish.value)
            earlier, miss = known.setdefault(selector, []), misses.get((wish.kind, wish.value))
            same = next((place for place, one in enumerate(earlier) if _repeats(wish, one)), None)
            if same is None:
                earlier.append(_add(workspace, wish, selector, shown, miss))
            else:
                earlier[same] = _brought_forward(workspace, earlier[same], wish)
            filed.append(Filed(earlier[-1 if same is None else same], same is None, miss))
    return filed


def _add(workspace: Workspace, wish: DeletionRequest, selector: Selector, shown: str, miss: NearMiss | None) -> Request:
    due = due_date(wish.received, wish.regime)
    request = workspace.ledger.add_request(
        Request("", selector, shown, RequestState.OPEN, wish.regime, wish.received, due, goal=wish.goal)
    )
    if miss is None:
        return request
    hint = hint_for(wish.kind, miss)
    return workspace.ledger.change_request(request, NEAR_MISS, {"reason": hint}, note=hint)


def _repeats(wish: DeletionRequest, request: Request) -> bool:
    return request.state in PENDING_STATES or (request.blocks_training and request.received == wish.received)


def _brought_forward(workspace: Workspace, request: Request, wish: DeletionRequest) -> Request:
    """Of two wishes for the same records, the one that falls due first sets the deadline."""
    due = due_date(wish.received, wish.regime, extended=request.extended)
    if request.state not in PENDING_STATES or due >= request.due:
        return request
    changes = {"received": wish.received, "regime": wish.regime, "due": due}
    return workspace.ledger.change_request(request, "brought_forward", {"was_due": str(request.due)}, **changes)


def check_request(wish: DeletionRequest) -> None:
    if re.search("[\ud800-\udfff]", wish.value):
        raise InputError(f"The {wish.kind} is not UTF-8 text. Check the encoding of the terminal or script.")
    check_goal(wish.kind, wish.goal)
    if wish.received.year < 2000:
        raise InputError(f"The date received, {wish.received}, is before 2000. Check the year.")
    if not wish.value.strip():
        raise InputError(f"The {wish.kind} is blank. Give its id as the data has it.")
    if wish.received > date.today():
        raise InputError(f"The date received, {wish.received}, is in the future.")


def check_goal(kind: RequestKind, goal: Goal) -> None:
    if goal is Goal.SUPPRESS and kind is RequestKind.RECORD:
        raise InputError("The goal suppress needs a class, a subject or a client. For a record, use match-retrain.")


def selector_for(workspace: Workspace, manifest: Manifest, kind: RequestKind, value: str) -> tuple[Selector, str]:
    """The selector, and what may be shown of it."""
    roles, value = manifest.ingestion.roles, value.strip()
    if kind is RequestKind.CLASS and schema.LABEL not in roles:
        if schema.CAPTIONS not in roles:
            raise InputError("A class request needs a label column or captions, and the data has neither.")
        return Selector(kind, value.lower(), keyword=True), f"captions with the word {value.lower()}"
    key = workspace.pseudonym(kind, value)
    shown = key[:_SHOWN_DIGITS]
    if kind is RequestKind.CLIENT:
        shown = next((client.name for client in manifest.clients if client.file == shard_file(key)), shown)
    elif kind is RequestKind.CLASS and not manifest.ingestion.classes_are_people:
        shown = value
    return Selector(kind, key), shown


def hold(workspace: Workspace, request_id: str, reason: str | None = None) -> Request:
    """Its data is kept, but stays out of all training."""
    return _move(workspace, request_id, "held", (RequestState.OPEN,), RequestState.HELD, reason)


def release(workspace: Workspace, request_id: str, reason: str | None = None) -> Request:
    return _move(workspace, request_id, "released", (RequestState.HELD,), RequestState.OPEN, reason)


def refuse(workspace: Workspace, request_id: str, reason: str | None = None) -> Request:
    """Its records may be used again."""
    states = (RequestState.OPEN, RequestState.HELD, RequestState.UNMATCHED)
    return _move(workspace, request_id, "refused", states, RequestState.REFUSED, reason)


def extend(workspace: Workspace, request_id: str, reason: str | None = None) -> Request:
    with workspace.ledger.transaction():
        request = workspace.ledger.request(request_id)
        if request.state not in PENDING_STATES or request.extended:
            raise InputError(f"{request.id} is {'extended already' if request.extended else request.state}.")
        if date.today() > request.due:
            raise InputError(f"{request.id} was due on {request.due}. Notice of an extension must be given by then.")
        note = without_identities(workspace, reason)
        due = due_date(request.received, request.regime, extended=True)
        return workspace.ledger.change_request(request, "extended", {"reason": note}, due=due, extended=True, note=note)


def _move(
    workspace: Workspace,
    request_id: str,
    what: str,
    allowed: Sequence[RequestState],
    state: RequestState,
    reason: str | None,
) -> Request:
    ledger = workspace.ledger
    with workspace.locked(), ledger.transaction():
        request = ledger.request(request_id)
        if request.state not in allowed:
            raise InputError(
                f"{request.id} is {request.state}. Only a request that is {' or '.join(allowed)} can be {what}."
            )
        if any(other.is_committed for other in ledger.requests()):
            raise InputError(
                "An erasure stopped before it had purged its data. Run `rescind erase` to finish it first."
            )
        note = without_identities(workspace, reason)
        return ledger.change_request(request, what, {"reason": note}, state=state, note=note)


def without_identities(workspace: Workspace, reason: str | None) -> str | None:
    """People write ids into reasons. Replace any run of words that has a request's pseudonym."""
    if reason is None:
        return None
    shown = {request.selector: request.shown for request in workspace.ledger.requests()}
    starts = [found.start() for found in re.finditer(r"(?<!\w)\S", reason)]
    ends = [found.end() for found in re.finditer(r"\S(?!\w)", reason)]
    for span in sorted({reason[start:end] for start in starts for end in ends if 0 < end - start <= 100}, key=len)[
        ::-1
    ]:
        for kind, text in product({one.kind for one in shown}, {span, span.lower(), span.upper(), span.title()}):
            if name := shown.get(Selector(kind, workspace.pseudonym(kind, text))):
                reason = re.sub(rf"(?<!\w){re.escape(span)}(?!\w)", name.replace("\\", r"\\"), reason)
    return reason
