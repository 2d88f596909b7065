"""The routes under /api/v1."""

from typing import Annotated, Any, Literal

from fastapi import APIRouter, Body, Depends, Query, Request, Response
from fastapi.responses import HTMLResponse
from fastapi.security import HTTPBearer

from ..domain.access import Caller
from ..domain.tickets import TicketState
from ..domain.withholding import publishable
from ..reports.receipt_page import render_html
from ..reports.review.page import render_review
from ..service.lineage import version_row
from ..service.receipts import checked_receipt
from ..service.review_pages import gather_evidence
from .operations import Operations, RequestAction, Selection
from .paging import Paged
from .schemas import Decision, NewTicket, Page, Reason, Search, Ticket

Json = dict[str, Any]


def _caller(request: Request, _: Annotated[object, Depends(HTTPBearer(auto_error=False))]) -> Caller:
    return request.app.state.gatekeeper.caller(request, by_session=False)


async def _operations(request: Request) -> Operations:
    return request.app.state.operations


Who = Annotated[Caller, Depends(_caller)]
Do = Annotated[Operations, Depends(_operations)]
router = APIRouter(prefix="/api/v1", dependencies=[Depends(_caller)])


@router.get("/me")
def show_caller(who: Who) -> Json:
    """The name and role that your token stands for."""
    return {"name": who.name, "roles": sorted(who.roles)}


@router.post("/tickets", status_code=201, response_model=Ticket)
def file_ticket(body: NewTicket, who: Who, do: Do, response: Response) -> Json:
    """File a ticket (officer). A repeat gives the same one, and 200. Other identifiers under its reference give 409."""
    filing = do.file(who, body.reference, body.as_requests())
    response.status_code, response.headers["Location"] = (
        201 if filing.is_new else 200,
        f"{router.prefix}/tickets/{filing.ticket.id}",
    )
    return do.desk.describe([filing.ticket])[0]


@router.get("/tickets", response_model=Page[Ticket])
def list_tickets(do: Do, window: Paged, state: TicketState | None = None) -> Json:
    """The tickets, oldest first."""
    tickets = do.desk.in_state(state) if state else do.desk.tickets.all()
    return window.page(do.desk.describe(window.of(tickets)), len(tickets))


@router.get("/tickets/{id}", response_model=Ticket)
def show_ticket(id: str, do: Do) -> Json:
    """Poll this until `state` is `completed` or `refused`."""
    return do.desk.describe([do.desk.ticket(id)])[0]


@router.get("/tickets/{id}/receipts")
def list_receipts(id: str, do: Do) -> list[Json]:
    """The signed receipts so far, and the signed statements that nothing was held."""
    return do.desk.receipts(do.desk.ticket(id))


@router.post("/tickets/{id}/{action}", response_model=Ticket)
def change_ticket(id: str, action: RequestAction, who: Who, do: Do, body: Reason | None = None) -> Json:
    """Hold, release, extend or refuse each of its requests that allows it (officer)."""
    do.act_on_ticket(who, id, action, body and body.reason)
    return show_ticket(id, do)


@router.post("/imports")
def import_file(
    content: Annotated[bytes, Body(media_type="application/octet-stream")],
    who: Who,
    do: Do,
    suffix: Annotated[str, Query(alias="format")] = "csv",
    encoding: str | None = None,
) -> Json:
    """File a table of requests, which is the body, as tickets (officer). All of it is filed, or none."""
    filings = do.import_file(who, f"requests.{suffix}", content, encoding)
    return {
        "tickets": [{"id": one.ticket.id, "reference": one.ticket.reference, "is_new": one.is_new} for one in filings]
    }


@router.get("/requests", response_model=Page[Json])
def list_requests(do: Do, window: Paged, show: Selection = "all") -> Json:
    """The requests of all workspaces, those without a ticket too."""
    return window.page(do.rows(window.of(found := do.requests(show))), len(found))


@router.post("/search", response_model=Page[Json])
def search(body: Search, who: Who, do: Do, window: Paged) -> Json:
    """Find requests (officer). It is a POST so that no identifier is in an address."""
    return window.page(do.rows(window.of(found := do.search(who, body.text))), len(found))


@router.get("/reviews", response_model=Page[Json])
def list_reviews(do: Do, window: Paged) -> Json:
    """The versions that wait for a decision."""
    return window.page(window.of(queue := do.reviews()), len(queue))


@router.get("/workspaces", response_model=Page[Json])
def list_workspaces(do: Do, window: Paged) -> Json:
    """Each workspace, as below."""
    return window.page([do.overview(key) for key in window.of([*do.desk.workspaces])], len(do.desk.workspaces))


@router.get("/workspaces/{name}")
def show_workspace(name: str, do: Do) -> Json:
    """Its champion, warnings, runs, last `verify` and links."""
    return do.overview(name)


@router.post("/workspaces/{name}/runs/{run}", status_code=202)
def start_run(name: str, run: Literal["erase", "verify"], who: Who, do: Do) -> Json:
    """Start `erase` (officer) or `verify` (officer or reviewer). The workspace's `runs` show how it goes."""
    do.start(who, name, run)
    return {"started": run}


@router.get("/workspaces/{name}/export")
def export_receipts(name: str, do: Do) -> Json:
    """The whole signed chain of receipts, for an auditor."""
    return do.export(name)


@router.get("/workspaces/{name}/key")
def show_key(name: str, do: Do) -> Json:
    """The public key that checks its receipts and webhooks, and any earlier ones."""
    keys = do.desk.workspace(name).public_keys()
    return {"key": keys.text, "earlier_keys": keys.to_json()}


@router.get("/workspaces/{name}/requests/{id}")
def show_request(name: str, id: str, do: Do) -> Json:
    """A request, with its timeline and what may be done with it now."""
    return do.request(name, id)


@router.post("/workspaces/{name}/requests/{id}/{action}")
def change_request(name: str, id: str, action: RequestAction, who: Who, do: Do, body: Reason | None = None) -> Json:
    """Hold, release, extend or refuse one request (officer)."""
    do.act(who, name, id, action, body and body.reason)
    return do.request(name, id)


@router.get("/workspaces/{name}/requests/{id}/receipt")
def show_receipt(name: str, id: str, do: Do) -> Json:
    """The signed receipt or statement."""
    return checked_receipt(do.desk.workspace(name), id)[0]


@router.get("/workspaces/{name}/requests/{id}/receipt.html", response_class=HTMLResponse)
def show_receipt_page(name: str, id: str, do: Do) -> str:
    """The same, as the page for the person."""
    return render_html(show_receipt(name, id, do))


@router.get("/workspaces/{name}/versions", response_model=Page[Json])
def list_versions(name: str, do: Do, window: Paged) -> Json:
    """The versions, newest first."""
    versions = do.desk.workspace(name).ledger.versions()[::-1]
    return window.page([version_row(publishable(version)) for version in window.of(versions)], len(versions))


@router.get("/workspaces/{name}/versions/{number}")
def show_version(name: str, number: int, do: Do) -> Json:
    """A version with its audit and lineage, and the `state` that a decision must name."""
    return do.version(name, number)


@router.get("/workspaces/{name}/versions/{number}/review.html", response_class=HTMLResponse)
def show_review(name: str, number: int, do: Do) -> str:
    """Its review page."""
    return render_review(gather_evidence(do.desk.workspace(name).ledger, number))


@router.post("/workspaces/{name}/versions/{number}/{verb}")
def decide(name: str, number: int, verb: Literal["promote", "reject"], body: Decision, who: Who, do: Do) -> Json:
    """Promote or reject it (reviewer). An inconclusive version needs a reason, which its receipts show."""
    do.decide(who, name, number, verb, body.reason, body.state)
    return do.version(name, number)
