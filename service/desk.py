"""The workspaces that one service fronts, and the tickets that span them."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from threading import Lock
from typing import Any

from ..backends.ledger.ledger import now
from ..backends.ledger.service_records import Tickets
from ..backends.workspace import Workspace
from ..domain.errors import Conflict, InputError, NotFound
from ..domain.keyed import digest_of
from ..domain.manifest import Manifest
from ..domain.pseudonyms import identity
from ..domain.receipts.documents import Document
from ..domain.requests import Request, RequestState
from ..domain.tickets import Ticket, TicketState, ticket_state
from .lineage import request_rows
from .near_spellings import open_near_spellings
from .receipts import checked_receipt
from .requests import DeletionRequest, check_request, file_requests, selector_for
from .spellings import FILED

_ANSWERED = (RequestState.CLOSED, RequestState.UNMATCHED)


@dataclass(frozen=True)
class Filing:
    ticket: Ticket
    is_new: bool


class Desk:
    def __init__(self, workspaces: Sequence[Workspace]) -> None:
        """The first one's ledger holds the tickets and the tokens."""
        self.home, self.workspaces = workspaces[0], {workspace.id: workspace for workspace in workspaces}
        if len(self.workspaces) < len(workspaces):
            raise InputError("Two of the workspaces are the same, or copies of one. Serve only one of them.")
        folders = Counter(workspace.root.name for workspace in workspaces)
        self.names = {
            key: one.root.name + f"-{key[:4]}" * (folders[one.root.name] > 1) for key, one in self.workspaces.items()
        }
        self.tickets, self._filing = Tickets(self.home.ledger), Lock()

    def workspace(self, name_or_id: str) -> Workspace:
        for key, workspace in self.workspaces.items():
            if name_or_id in (key, self.names[key]):
                return workspace
        raise NotFound("This service has no such workspace.")

    def ticket(self, ticket_id: str) -> Ticket:
        if (ticket := self.tickets.with_id(ticket_id)) is None:
            raise NotFound("There is no such ticket.")
        return ticket

    def file(self, cases: Mapping[str, Sequence[DeletionRequest]], by: str) -> list[Filing]:
        """A ticket for each reference, with its requests in every workspace.

        The tickets are stored last. After a crash before that, the same call finds the requests and goes on.
        """
        fingerprints = {reference: self._fingerprint(reference, asked) for reference, asked in cases.items()}
        with self._filing:
            known = self.tickets.with_references(cases)
            if other := next((one for one in known.values() if one.fingerprint != fingerprints[one.reference]), None):
                raise Conflict(
                    f"Ticket {other.id} has this reference, and other identifiers. Nothing was filed. Use a new one."
                )
            asked = [replace(one, reference=key) for key, case in cases.items() if key not in known for one in case]
            made = self._filed(asked, fingerprints, by) if asked else {}
        return [Filing((known | made)[reference], reference in made) for reference in cases]

    def import_file(self, path: Path, by: str, encoding: str | None = None) -> list[Filing]:
        """Rows with one reference make one ticket. A row without any is a ticket of its own, named after the file."""
        from .request_files import file_fingerprint, read_requests

        cases: dict[str, list[DeletionRequest]] = {}
        rows, name = read_requests(path, None, encoding), file_fingerprint(self.home, path)[:8]
        for row, asked in enumerate(rows, 1):
            cases.setdefault(asked.reference or f"import-{name}-row{row}", []).append(asked)
        return self.file(cases, by)

    def requests_of(self, tickets: Sequence[Ticket]) -> list[list[tuple[str, str, Request | None]]]:
        """For each ticket: the workspace's id, the request's id and the request, which is None if it is not served."""
        stored, followers = {}, dict[tuple[str, str], list[str]]()
        for key, workspace in self.workspaces.items():
            stored |= {(key, request.id): request for request in workspace.ledger.requests()}
            # Only the first release's data has requests that follow from another spelling.
            for request_id, event in workspace.ledger.request_events(FILED) if _has_followers(workspace) else ():
                followers.setdefault((key, event.detail.get("follows", "")), []).append(request_id)

        def found(key: str, request_id: str, ticket: Ticket) -> Request | None:
            # A restored ledger may have given the id to another request.
            request = stored.get((key, request_id))
            return request if request and f", {ticket.reference}, " in f", {request.reference}, " else None

        return [
            [
                (key, one, found(key, one, ticket))
                for key, ids in ticket.requests.items()
                for first in ids
                for one in (first, *followers.get((key, first), ()))
            ]
            for ticket in tickets
        ]

    def in_state(self, state: TicketState) -> list[Ticket]:
        parts = zip(tickets := self.tickets.all(), self.requests_of(tickets), strict=True)
        return [ticket for ticket, own in parts if ticket_state(request for *_, request in own) is state]

    def describe(self, tickets: Sequence[Ticket]) -> list[dict[str, Any]]:
        parts, rows = self.requests_of(tickets), {}
        for key, workspace in self.workspaces.items():
            own = [request for of_ticket in parts for place, _, request in of_ticket if place == key and request]
            rows |= {(key, row["id"]): row for row in self.request_rows(workspace, own)}
        return [
            {
                "id": ticket.id,
                "reference": ticket.reference,
                "state": ticket_state(request for *_, request in own).value,
                "due": min((request.due.isoformat() for *_, request in own if request), default=None),
                "created": ticket.created,
                "filed_by": ticket.filed_by,
                "requests": [
                    rows[key, one]
                    if request
                    else {"workspace": self.names.get(key, key), "id": one, "state": "unavailable"}
                    for key, one, request in own
                ],
            }
            for ticket, own in zip(tickets, parts, strict=True)
        ]

    def request_rows(self, workspace: Workspace, requests: list[Request]) -> list[dict[str, Any]]:
        near = open_near_spellings(workspace.ledger) if requests else {}
        return [
            {"workspace": self.names[workspace.id], **row, "near_spellings": sum(near.get(row["id"], {}).values())}
            for row in request_rows(workspace.ledger, requests)
        ]

    def receipts(self, ticket: Ticket) -> list[Document]:
        """Those that there are so far, with a statement for each request that matched nothing."""
        (parts,) = self.requests_of([ticket])
        answered = [(key, one) for key, one, request in parts if request and request.state in _ANSWERED]
        return [checked_receipt(self.workspaces[key], request_id)[0] for key, request_id in answered]

    def _fingerprint(self, reference: str, asked: Sequence[DeletionRequest]) -> str:
        if not asked:
            raise InputError("A ticket needs at least one subject, record, client or class.")
        if (
            not (reference.isprintable() and reference == reference.strip() and 0 < len(reference) <= 200)
            or ", " in reference
        ):
            raise InputError(
                "A reference is 1 to 200 printable characters, with no space at either end or after a comma."
            )
        for one in asked:
            check_request(replace(one, reference=reference))
        return self.home.pseudonym(
            "ticket", digest_of(sorted({(one.kind.value, identity(one.value)) for one in asked}))
        )

    def _filed(self, asked: list[DeletionRequest], fingerprints: Mapping[str, str], by: str) -> dict[str, Ticket]:
        for workspace in self.workspaces.values():
            # So that what one workspace cannot take is filed in none.
            manifest = Manifest.read(workspace.shards)
            for one in {one.kind: one for one in asked}.values():
                selector_for(workspace, manifest, one.kind, one.value)
        ids: dict[str, dict[str, dict[str, None]]] = {}
        for key, workspace in self.workspaces.items():
            for one, filed in zip(asked, file_requests(workspace, asked, by), strict=True):
                ids.setdefault(one.reference or "", {}).setdefault(key, {})[filed.request.id] = None
        with self.home.ledger.transaction():
            return {
                reference: self.tickets.add(
                    Ticket(
                        "", reference, fingerprints[reference], now(), by, {key: [*own] for key, own in found.items()}
                    )
                )
                for reference, found in ids.items()
            }


def _has_followers(workspace: Workspace) -> bool:
    return Manifest.read(workspace.shards).ingestion.reading == 1
