"""Stored records under an id that is nearly a request's, such as 815 beside 00815. None is erased unasked."""

from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence

from ..backends.ledger import Ledger
from ..backends.workspace import Workspace
from ..domain.errors import InputError
from ..domain.requests import Request, RequestKind, Selector
from ..domain.sites import Role
from ..domain.spellings import loosely
from .requests import DeletionRequest, Filed, file_requests, without_identities
from .spellings import file_follower, filing_details, ids_like, near_key, spelling_keys, stored_ids

_FOUND, _ANOTHER_PERSON = "near_spellings", "another_person"


Alike = Mapping[str, Mapping[str, int]]
"""For each near key, the count of records under each pseudonym that has it."""


def stored_alike(workspace: Workspace, kind: RequestKind, near_keys: Sequence[str]) -> Alike:
    records, alike = ids_like(workspace, kind, near_keys, keyed=True), dict[str, dict[str, int]]()
    for value, loose in zip(records, loosely(records), strict=True):
        alike.setdefault(near_key(workspace, kind, loose), {})[workspace.pseudonym(kind, value)] = records[value]
    return alike


def note_near_spellings(
    workspace: Workspace, at_sites: Callable[[RequestKind, Sequence[str]], Alike] | None = None
) -> set[str]:
    """Count each request's near spellings in the stored data. Returns the requests whose count has changed.

    The ledger gets their pseudonyms, so that `status` need not read the data. A coordinator must ask its sites.
    """
    if workspace.role is Role.COORDINATOR and at_sites is None:
        return set()
    ledger, changed = workspace.ledger, set()
    requests = [request for request in ledger.requests() if request.blocks_training and not request.selector.keyword]
    details, noted = filing_details(ledger), _noted(ledger)
    for kind in {request.kind for request in requests}:
        of_kind = [request for request in requests if request.kind is kind]
        near_keys = {one.id: details[one.id].get("near") or noted.get(one.id, {}).get("near") for one in of_kind}
        near_keys |= _from_stored_ids(workspace, kind, [one for one in of_kind if near_keys[one.id] is None])
        wanted = [*filter(None, near_keys.values())]
        places = [stored_alike(workspace, kind, wanted), at_sites(kind, wanted) if at_sites else {}]
        for request in of_kind:
            near, before = near_keys[request.id], noted.get(request.id, {})
            alike = sum((Counter(place.get(near or "", {})) for place in places), Counter())
            found = {key: count for key, count in alike.items() if key != request.selector.key}
            if found != before.get("records", {}):
                ledger.annotate([request], _FOUND, {"near": near, "records": found})
                changed.add(request.id)
    return changed


def warm_id_indexes(workspace: Workspace) -> None:
    """In a resident process, the first request for a person then need not wait for them."""
    for keyed in (False, True):
        ids_like(workspace, RequestKind.SUBJECT, (), keyed=keyed)


def _from_stored_ids(workspace: Workspace, kind: RequestKind, requests: list[Request]) -> dict[str, str]:
    """The first release filed no near key, so it comes from the request's own id, while that is still stored."""
    from ..backends.sites import Sites

    selectors = frozenset(request.selector for request in requests)
    stored = (
        (value for site in Sites.open(workspace).stores for value in site.ids_of(selectors, kind)) if selectors else ()
    )
    found = {workspace.pseudonym(kind, value): spelling_keys(workspace, kind, value)["near"] for value in stored}
    return {request.id: found[request.selector.key] for request in requests if request.selector.key in found}


def open_near_spellings(ledger: Ledger) -> dict[str, dict[str, int]]:
    """For each request, the count of records under each near spelling that is neither filed nor another person's."""
    requests = {request.id: request for request in ledger.requests() if request.blocks_training}
    filed = {request.selector for request in requests.values()}
    cleared = {(of, key) for of, event in ledger.request_events(_ANOTHER_PERSON) for key in event.detail["spellings"]}
    found = {
        request_id: {
            key: count
            for key, count in detail["records"].items()
            if Selector(requests[request_id].kind, key) not in filed and (request_id, key) not in cleared
        }
        for request_id, detail in _noted(ledger).items()
        if request_id in requests
    }
    return {request_id: counts for request_id, counts in found.items() if counts}


def near_spelling_lines(ledger: Ledger, request_ids: Collection[str] | None = None) -> Iterator[str]:
    for request_id, counts in open_near_spellings(ledger).items():
        if request_ids is None or request_id in request_ids:
            yield (
                f"Records that are stored under a near spelling of {request_id}'s id: {sum(counts.values()):,}. "
                f"`rescind request spellings {request_id}` shows them, and settles whose they are."
            )


def near_spellings_of(workspace: Workspace, request_id: str) -> tuple[RequestKind, dict[str, int]]:
    """The request's open near spellings as they are stored, with their counts of records. They are real ids.

    A coordinator has only their pseudonyms.
    """
    request = workspace.ledger.request(request_id)
    note_near_spellings(workspace)
    keys = open_near_spellings(workspace.ledger).get(request.id, {})
    if workspace.role is Role.COORDINATOR:
        return request.kind, keys
    records = Counter(stored_ids(workspace, request.kind))
    return request.kind, {value: n for value, n in records.items() if workspace.pseudonym(request.kind, value) in keys}


def file_near_spellings(workspace: Workspace, request_id: str) -> list[Filed]:
    """File a request for each, with the same date received."""
    request, (kind, spellings) = workspace.ledger.request(request_id), _to_settle(workspace, request_id)
    if workspace.role is Role.COORDINATOR:
        near = {"near": filing_details(workspace.ledger)[request.id]["near"]}
        return [Filed(file_follower(workspace, request, Selector(kind, key), near), True) for key in spellings]
    facts = request.received, request.regime, request.goal, request.reference
    return file_requests(workspace, [DeletionRequest(kind, value, *facts) for value in spellings])


def record_another_person(workspace: Workspace, request_id: str, reason: str | None = None) -> None:
    """Record that the near spellings which are stored now are not this request's person."""
    kind, spellings = _to_settle(workspace, request_id)
    for value in spellings:
        reason = reason and reason.replace(value, "[id]")
    are_keys = workspace.role is Role.COORDINATOR
    keys = sorted(value if are_keys else workspace.pseudonym(kind, value) for value in spellings)
    detail = {"spellings": keys, "reason": without_identities(workspace, reason)}
    workspace.ledger.annotate([workspace.ledger.request(request_id)], _ANOTHER_PERSON, detail)


def _to_settle(workspace: Workspace, request_id: str) -> tuple[RequestKind, dict[str, int]]:
    if not (found := near_spellings_of(workspace, request_id))[1]:
        raise InputError(f"No near spelling of {request_id} is left to settle.")
    return found


def _noted(ledger: Ledger) -> dict[str, dict]:
    return {request_id: dict(event.detail) for request_id, event in ledger.request_events(_FOUND)}
