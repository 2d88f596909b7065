"""Announce closed, unmatched, failed and nearly overdue requests. Each notice is sent until it has arrived once."""

from collections.abc import Callable, Iterator
from datetime import datetime
from typing import Any

from ..backends.ledger import Ledger
from ..backends.ledger.ledger import Fact
from ..backends.params_file import read_params
from ..backends.webhook import post
from ..backends.workspace import Workspace
from ..domain.gate import Verdict
from ..domain.params.schedule import ScheduleParams
from ..domain.requests import GATE_FAILED, PENDING_STATES, RUN_FAILED, Request, RequestState, id_ranges
from ..domain.tickets import TicketState
from .deadlines import nearly_overdue
from .desk import Desk

_ANNOUNCED = "announced"
_TEXTS = {
    "closed": "Rescind closed {}.",
    "unmatched": "Rescind found no record for {}. `rescind receipt show` gives the signed answer.",
    "failed": "Rescind could not erase {}. See `rescind request show`.",
    "nearly_overdue": "Nearly overdue or overdue, and not closed: {}.",
}


def announce(desk: Desk, workspace: Workspace, url: str, schedule: ScheduleParams, now: datetime) -> None:
    """One message for each kind of notice. It names requests by their ids alone."""
    ledger = workspace.ledger

    def send(body: dict[str, Any]) -> None:
        model = read_params(workspace.params_file).registry.name
        post(url, body | {"workspace": desk.names[workspace.id], "model": model}, workspace.signing_key())

    announce_promotion(ledger, "webhook", send)
    sent = {(request, event.detail["notice"]) for request, event in ledger.request_events(_ANNOUNCED)}
    unsent = [notice for notice in _notices(ledger, schedule, now) if (notice[1].id, notice[2]) not in sent]
    for kind, text in _TEXTS.items():
        if notices := [(request, name) for found, request, name in unsent if found == kind]:
            requests = {request.id: request for request, _ in notices}.values()
            references = [reference for request in requests for reference in (request.reference or "").split(", ")]
            tickets = desk.tickets.with_references(references).values()
            rows = [
                {
                    "id": request.id,
                    "kind": request.kind,
                    "state": request.state,
                    "due": str(request.due),
                    "reference": request.reference,
                    "tickets": [one.id for one in tickets if request.id in one.requests.get(workspace.id, ())],
                }
                for request in requests
            ]
            send(
                {"event": kind, "text": text.format(id_ranges(request.id for request in requests)), "requests": rows},
            )
            with ledger.transaction():
                for request, name in notices:
                    ledger.annotate([request], _ANNOUNCED, {"notice": name})


def announce_tickets(desk: Desk, url: str) -> None:
    """One message for each ticket that has reached a final state."""
    waiting = desk.tickets.unannounced()
    for ticket, found in zip(waiting, desk.describe(waiting), strict=True):
        if TicketState(state := found["state"]).is_final:
            keys = ("workspace", "id", "kind", "state", "due", "model_version")
            requests = [{key: row[key] for key in keys} for row in found["requests"]]
            body = {"event": f"ticket_{state}", "text": f"Ticket {ticket.id} is {state}.", "requests": requests}
            post(
                url,
                body | {"ticket": {key: found[key] for key in ("id", "reference", "state")}},
                desk.home.signing_key(),
            )
            desk.tickets.note_announced(ticket)


def announce_promotion(ledger: Ledger, channel: str, send: Callable[[dict[str, Any]], object]) -> None:
    """Tell the channel of the latest promotion, once. A server that reloads has no use for earlier ones."""
    promotions = ledger.promotions()
    if promotions and (name := f"{channel} {len(promotions)}") not in ledger.known(Fact.ANNOUNCED_PROMOTION):
        version = ledger.version(promotions[-1][0])
        model = {"name": version.trained_with.registry.name, "version": version.number, "digest": version.model_digest}
        send({"event": "promoted", "text": f"Rescind promoted version {version.number}.", "requests": [], **model})
        ledger.remember(Fact.ANNOUNCED_PROMOTION, [name])


def _notices(ledger: Ledger, schedule: ScheduleParams, now: datetime) -> Iterator[tuple[str, Request, str]]:
    """Its kind, its request, and a name that tells it from that request's other notices."""
    requests = ledger.requests()
    pending = {request.id: request for request in requests if request.state in PENDING_STATES}
    failed_versions = {version.number for version in ledger.versions() if version.verdict is Verdict.FAIL}
    for request in requests:
        if request.state in (RequestState.CLOSED, RequestState.UNMATCHED):
            yield request.state.value, request, request.state.value
        elif request.id in pending and request.model_version in failed_versions:
            yield "failed", request, f"version {request.model_version} failed"
    for request_id, event in ledger.request_events(GATE_FAILED, RUN_FAILED):
        if request_id in pending:
            yield "failed", pending[request_id], f"failed on {event.at[:10]}"
    for request in nearly_overdue(requests, schedule, now):
        yield "nearly_overdue", request, f"due on {request.due}"
