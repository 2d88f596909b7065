"""Filing requests and changing their state. Loads no heavy library, so that these commands answer at once."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import date
from itertools import product

from ..backends.limits import check_request_count
from ..backends.site_files import roster_of
from ..backends.workspace import Workspace
from ..domain import schema
from ..domain.deadlines import Regime, due_date
from ..domain.errors import InputError
from ..domain.goals import Goal
from ..domain.lifecycle import Transition, check_extension, check_officer_move
from ..domain.manifest import READING, Manifest, shard_file
from ..domain.pseudonyms import canonical, identity
from ..domain.requests import PENDING_STATES, Request, RequestKind, RequestState, Selector
from ..domain.sites import Roster
from ..domain.spellings import NearMiss
from ..domain.task_kinds import Trait, tasks_with
from .near_misses import NEAR_MISS, find_near_misses, hint_for
from .spellings import SHOWN_DIGITS, check_key, spelling_keys, stored_ids


@dataclass(frozen=True)
class DeletionRequest:
    """A request as it arrives, with the identity still in it."""

    kind: RequestKind
    value: str
    received: date
    regime: Regime = Regime.GDPR
    goal: Goal = Goal.MATCH_RETRAIN
    reference: str | None = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "kind", RequestKind(self.kind))
        object.__setattr__(self, "regime", Regime(self.regime))
        object.__setattr__(self, "goal", Goal(self.goal))


@dataclass(frozen=True)
class Filed:
    request: Request
    is_new: bool
    near_miss: NearMiss | None = None


def file_requests(workspace: Workspace, wishes: Sequence[DeletionRequest], by: str | None = None) -> list[Filed]:
    """Files all or none. A request that is already pending, or was filed with the same date, is not filed twice."""
    workspace.refuse_at_a_site()
    check_request_count("The batch", len(wishes))
    for asked in wishes:
        check_request(asked)
    manifest, ledger, filed = Manifest.read(workspace.shards), workspace.ledger, []
    check_key(workspace, manifest)
    wishes = _spelled_as_stored(workspace, manifest, wishes)
    misses = find_near_misses(workspace, [(asked.kind, asked.value) for asked in wishes])
    with ledger.transaction():
        known: dict[Selector, list[Request]] = {}
        for request in ledger.requests():
            known.setdefault(request.selector, []).append(request)
        for asked in wishes:
            selector, shown = selector_for(workspace, manifest, asked.kind, asked.value)
            earlier, miss = known.setdefault(selector, []), misses.get((asked.kind, asked.value))
            same = next((place for place, request in enumerate(earlier) if _repeats(asked, request)), None)
            if same is None:
                earlier.append(_add(workspace, asked, selector, shown, miss, by))
            else:
                earlier[same] = _with_reference(workspace, _brought_forward(workspace, earlier[same], asked), asked)
            filed.append(Filed(earlier[-1 if same is None else same], same is None, miss))
    return filed


def find_requests(workspace: Workspace, text: str) -> list[Request]:
    """The requests with this id or reference, or for this identifier."""
    keys = {workspace.pseudonym(kind, spelling) for kind in RequestKind for spelling in (text, identity(text))}
    return [
        request
        for request in workspace.ledger.requests()
        if request.selector.key in keys
        or text.casefold()
        in {word.casefold() for word in (request.id, request.shown, *(request.reference or "").split(", "))}
    ]


def _spelled_as_stored(
    workspace: Workspace, manifest: Manifest, wishes: Sequence[DeletionRequest]
) -> list[DeletionRequest]:
    """The first release stored ids as they were written, so there the stored spelling has to be looked up."""
    kinds = {asked.kind for asked in wishes} if manifest.ingestion.reading < READING else ()
    known = {(kind, value) for kind in kinds for value in stored_ids(workspace, kind)}
    stored = {(kind, identity(value)): value for kind, value in sorted(known)}
    return [
        asked
        if (asked.kind, canonical(asked.value)) in known
        else replace(asked, value=stored.get((asked.kind, identity(asked.value)), identity(asked.value)))
        for asked in wishes
    ]


def _add(
    workspace: Workspace, asked: DeletionRequest, selector: Selector, shown: str, miss: NearMiss | None, by: str | None
) -> Request:
    due = due_date(asked.received, asked.regime)
    request = Request("", selector, shown, RequestState.OPEN, asked.regime, asked.received, due, goal=asked.goal)
    keys = spelling_keys(workspace, asked.kind, asked.value)
    request = workspace.ledger.add_request(replace(request, reference=asked.reference), keys | _who(by))
    if miss is None:
        return request
    hint = hint_for(asked.kind, miss)
    return workspace.ledger.annotate([request], NEAR_MISS, {"reason": hint}, note=hint)[0]


def _repeats(asked: DeletionRequest, request: Request) -> bool:
    return request.state in PENDING_STATES or (request.blocks_training and request.received == asked.received)


def _brought_forward(workspace: Workspace, request: Request, asked: DeletionRequest) -> Request:
    """Of two requests for the same records, the one that falls due first sets the deadline."""
    due = due_date(asked.received, asked.regime, extended=request.extended)
    if request.state not in PENDING_STATES or due >= request.due:
        return request
    changes = {"received": asked.received, "regime": asked.regime, "due": due}
    return workspace.ledger.annotate([request], "brought_forward", {"was_due": str(request.due)}, **changes)[0]


def _with_reference(workspace: Workspace, request: Request, asked: DeletionRequest) -> Request:
    """A second ticket for the same records is answered by the same request."""
    references = request.reference.split(", ") if request.reference else []
    if asked.reference in (None, *references):
        return request
    return workspace.ledger.annotate([request], "referenced", reference=", ".join([*references, asked.reference]))[0]


def check_request(asked: DeletionRequest) -> None:
    if re.search("[\ud800-\udfff]", asked.value):
        raise InputError(f"The {asked.kind} is not UTF-8 text. Check the encoding of the terminal or script.")
    check_goal(asked.kind, asked.goal)
    if asked.received.year < 2000:
        raise InputError(f"The date received, {asked.received}, is before 2000. Check the year.")
    if not asked.value.strip():
        raise InputError(f"The {asked.kind} is blank. Give its id as the data has it.")
    if asked.reference and (
        "@" in asked.reference or re.search(rf"(?<![\w-]){re.escape(asked.value.strip())}(?![\w-])", asked.reference)
    ):
        raise InputError(
            "The reference holds an address or the id, and the ledger keeps it for good. Give a ticket number."
        )
    if asked.received > date.today():
        raise InputError(f"The date received, {asked.received}, is in the future.")


def check_goal(kind: RequestKind, goal: Goal) -> None:
    if goal is Goal.SUPPRESS and kind is RequestKind.RECORD:
        raise InputError("The goal suppress needs a class, a subject or a client. For a record, use match-retrain.")


def selector_for(workspace: Workspace, manifest: Manifest, kind: RequestKind, value: str) -> tuple[Selector, str]:
    """The selector, and what may be shown of it."""
    roles, value = manifest.ingestion.roles, identity(value) if manifest.ingestion.reading > 1 else value.strip()
    if kind is RequestKind.CLASS and manifest.ingestion.settings.get("task") in tasks_with(Trait.NUMBERS):
        raise InputError("The label is a number, so there is no class to erase. Name a subject, a client or a record.")
    if kind is RequestKind.CLASS and schema.LABEL not in roles:
        if schema.CAPTIONS not in roles:
            raise InputError("A class request needs a label column or captions, and the data has neither.")
        return Selector(kind, value.lower(), keyword=True), f"captions with the word {value.lower()}"
    key = workspace.pseudonym(kind, value)
    shown = key[:SHOWN_DIGITS]
    if kind is RequestKind.CLIENT:
        shown = client_names(workspace, manifest).get(shard_file(key), shown)
    elif kind is RequestKind.CLASS and not manifest.ingestion.classes_are_people:
        shown = value
    return Selector(kind, key), shown


def client_names(workspace: Workspace, manifest: Manifest) -> dict[str, str]:
    """By the file that each one's shard has, or would have if it were not at a site."""
    sites = (roster_of(workspace) or Roster()).members
    at_sites = {shard_file(workspace.pseudonym(RequestKind.CLIENT, site.name)): site.name for site in sites}
    return {client.file: client.name for client in manifest.clients} | at_sites


def hold(workspace: Workspace, request_id: str, reason: str | None = None, by: str | None = None) -> Request:
    """Keep the request's data. It stays out of all training."""
    return _move(workspace, request_id, Transition.HOLD, reason, by)


def release(workspace: Workspace, request_id: str, reason: str | None = None, by: str | None = None) -> Request:
    """End a hold."""
    return _move(workspace, request_id, Transition.RELEASE, reason, by)


def refuse(workspace: Workspace, request_id: str, reason: str | None = None, by: str | None = None) -> Request:
    """Refuse the request. Its records may be used again."""
    return _move(workspace, request_id, Transition.REFUSE, reason, by)


def extend(workspace: Workspace, request_id: str, reason: str | None = None, by: str | None = None) -> Request:
    """Extend the due date, which the law allows once."""
    ledger = workspace.ledger
    with ledger.transaction():
        check_extension(request := ledger.request(request_id), date.today())
        note = without_identities(workspace, reason)
        due = due_date(request.received, request.regime, extended=True)
        return ledger.annotate([request], "extended", {"reason": note, **_who(by)}, due=due, extended=True, note=note)[
            0
        ]


def _move(workspace: Workspace, request_id: str, transition: Transition, reason: str | None, by: str | None) -> Request:
    """The move is refused while a run is at work, since that has counted on the request's state."""
    ledger = workspace.ledger
    with workspace.locked(), ledger.transaction():
        check_officer_move(request := ledger.request(request_id), transition, ledger.snapshot(), date.today())
        return ledger.move([request], transition, {"reason": without_identities(workspace, reason), **_who(by)})[0]


def _who(by: str | None) -> dict[str, str]:
    return {"who": by} if by else {}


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
        for kind, text in product(
            {selector.kind for selector in shown}, {span, span.lower(), span.upper(), span.title(), identity(span)}
        ):
            if name := shown.get(Selector(kind, workspace.pseudonym(kind, text))):
                reason = re.sub(rf"(?<!\w){re.escape(span)}(?!\w)", name.replace("\\", r"\\"), reason)
    return reason
