"""Match a request to every spelling of its id that is always the same person.

New data is stored under one spelling. The first release stored each as written, under a pseudonym of its own, so there
each further spelling gets a request of its own.
"""

from collections import Counter
from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial

from ..backends.ledger import Ledger
from ..backends.workspace import Workspace
from ..domain import schema
from ..domain.errors import InputError
from ..domain.manifest import READING, Manifest
from ..domain.pseudonyms import identity, usual_spellings
from ..domain.requests import ERASED_STATES, Request, RequestKind, RequestState, Selector
from ..domain.spellings import loosely

FILED = "filed"
SHOWN_DIGITS = 12
_RECORD_KEY = schema.pseudonym_column(RequestKind.RECORD)


def spelling_keys(workspace: Workspace, kind: RequestKind, value: str) -> dict[str, str]:
    """The pseudonyms by which the ledger recognises the same id, and a near one, in any spelling."""
    [loose] = loosely([plain := identity(value)])
    return {"same": workspace.pseudonym(kind, plain), "near": near_key(workspace, kind, loose)}


def near_key(workspace: Workspace, kind: RequestKind, loose: str) -> str:
    return workspace.pseudonym(f"near {kind}", loose)


def filing_details(ledger: Ledger) -> dict[str, dict[str, str]]:
    """What each request was filed with. It is empty for one that the first release filed."""
    return {request_id: dict(event.detail) for request_id, event in ledger.request_events(FILED)}


def stored_ids(workspace: Workspace, kind: RequestKind) -> list[str]:
    """The id of each stored record that has one."""
    import pyarrow as pa

    from ..backends.sites import Sites

    # An erasure may be replacing the shards, and a request must be filed whatever state they are in.
    with suppress(OSError, pa.ArrowInvalid, InputError):
        stored = Sites.open(workspace).columns([schema.IDENTIFYING_COLUMN[kind]])
        return [value for column in stored.columns for value in column.drop_null().to_pylist()]
    return []


def ids_like(workspace: Workspace, kind: RequestKind, wanted: Collection[str], *, keyed: bool = False) -> Counter[str]:
    """The count of records under each stored id with one of these loose spellings, or with their `near_key`."""
    import pyarrow as pa

    from ..backends.sites import Sites

    with suppress(OSError, pa.ArrowInvalid, InputError):
        return Sites.open(workspace).ids_like(kind, wanted, partial(near_key, workspace, kind) if keyed else None)
    return Counter()


def check_key(workspace: Workspace, manifest: Manifest) -> None:
    """A workspace of the first release has no fingerprint of its key, so the key is tried on a stored record."""
    if manifest.ingestion.reading == READING:
        return
    import pyarrow as pa

    from ..backends.sites import Sites

    first = []
    with suppress(OSError, pa.ArrowInvalid, InputError):
        first = Sites.open(workspace).columns([schema.ID, _RECORD_KEY]).slice(0, 1).to_pylist()
    if any(
        workspace.pseudonym(RequestKind.RECORD, row[schema.ID]) != row[_RECORD_KEY]
        for row in first
        if _RECORD_KEY in row
    ):
        raise workspace.wrong_key()


def requested(workspace: Workspace, kind: RequestKind, ids: Collection[str]) -> dict[str, Request]:
    """Those of the ids that a request which is not refused names, in this or another spelling."""
    details, by_key = filing_details(workspace.ledger), {}
    for request in workspace.ledger.requests():
        if request.kind is kind and request.blocks_training:
            by_key |= dict.fromkeys((request.selector.key, details[request.id].get("same")), request)
    groups: dict[str, list[str]] = {}
    for value in ids if by_key else ():
        groups.setdefault(identity(value), []).append(value)
    found = {}
    for group in groups.values():
        keys = (workspace.pseudonym(kind, spelling) for spelling in sorted({*group, *usual_spellings(group[0])}))
        if request := next((by_key[key] for key in keys if key in by_key), None):
            found |= dict.fromkeys(group, request)
    return found


def other_spellings(workspace: Workspace) -> Iterator[tuple[Request, Selector, dict[str, str]]]:
    """Each request that leaves stored records of its person, with the selector and details that would take them."""
    if (manifest := Manifest.read(workspace.shards)).ingestion.reading == READING:
        return
    check_key(workspace, manifest)
    snapshot = workspace.ledger.snapshot()
    filed = {request.selector for request in snapshot.requests if request.state is not RequestState.UNMATCHED}
    for kind in {request.kind for request in snapshot.requests if not request.selector.keyword}:
        for value, request in requested(workspace, kind, set(stored_ids(workspace, kind))).items():
            selector = Selector(kind, workspace.pseudonym(kind, value))
            if selector not in filed and request.state is not RequestState.HELD:
                yield request, selector, spelling_keys(workspace, kind, value)
    yield from _missed_by_keyword(workspace)


def file_other_spellings(workspace: Workspace) -> list[Request]:
    """File what `other_spellings` finds, with the dates of the request that it follows from."""
    return [file_follower(workspace, *found) for found in list(other_spellings(workspace))]


def file_follower(workspace: Workspace, request: Request, selector: Selector, keys: dict[str, str]) -> Request:
    shown = selector.key[:SHOWN_DIGITS] if request.selector.key.startswith(request.shown) else request.shown
    dates = request.regime, request.received, request.due, request.extended
    follower = Request("", selector, shown, RequestState.OPEN, *dates, f"Another spelling of {request.id}.")
    follower = replace(follower, goal=request.goal, reference=request.reference)
    return workspace.ledger.add_request(follower, {**keys, "follows": request.id})


def _missed_by_keyword(workspace: Workspace) -> Iterator[tuple[Request, Selector, dict[str, str]]]:
    """The first release matched fewer captions, so a model that it made without a keyword may have seen the rest."""
    from ..backends.sites import Sites

    snapshot, details = workspace.ledger.snapshot(), filing_details(workspace.ledger)
    renewed = {request.selector for request in snapshot.requests if details[request.id]}
    excluded = {request for version in snapshot.versions.values() for request in version.excludes}
    doubtful = {
        request.selector: request
        for request in snapshot.in_state(RequestState.OPEN, RequestState.UNMATCHED, *ERASED_STATES)
        if request.selector.keyword and request.selector not in renewed
        if request.id in excluded or request.state is not RequestState.OPEN
    }
    for selector in +Sites.open(workspace).match(doubtful).records if doubtful else ():
        yield doubtful[selector], selector, {}
