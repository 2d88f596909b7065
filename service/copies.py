"""Records that stay, and hold an image or clip identical to one that a request erased."""

from collections.abc import Collection

from ..backends.ledger import Ledger
from ..backends.workspace import Workspace
from ..domain import schema
from ..domain.requests import COPIES_FOUND, RequestKind

COLUMNS = (schema.ID, schema.SUBJECT, schema.CLIENT)


def copy_counts(ledger: Ledger, request_ids: Collection[str]) -> dict[str, int]:
    """How many such records each request's purge found."""
    found = ledger.request_events(COPIES_FOUND)
    return {request_id: len(event.detail["records"]) for request_id, event in found if request_id in request_ids}


def stored_copies(workspace: Workspace, request_id: str) -> list[dict[str, str | None]]:
    """The request's copies that are still stored, with their real ids."""
    from ..backends.sites import Sites

    events = workspace.ledger.events(workspace.ledger.request(request_id))
    found = {record for event in events if event.what == COPIES_FOUND for record in event.detail["records"]}
    key = schema.pseudonym_column(RequestKind.RECORD)
    rows = Sites.open(workspace).columns([*COLUMNS, key]).to_pylist() if found else []
    return [row for row in rows if row.pop(key) in found]
