"""The console's routes. Every form is a POST that carries the session's form key."""

import hmac
from typing import Annotated, Literal, get_args
from urllib.parse import quote

from fastapi import APIRouter, Depends, Form, Request, Response, UploadFile
from fastapi.responses import HTMLResponse, JSONResponse, RedirectResponse

from ..domain.access import Caller, Forbidden, Role
from ..domain.deadlines import Regime
from ..domain.errors import InputError
from ..domain.lifecycle import Action
from ..domain.requests import RequestKind
from ..reports.review.lineage_graph import lineage_graph
from ..reports.review.page import Frame, render_review
from ..service.request_files import refuse_several_ids
from ..service.review_pages import gather_evidence
from . import api
from .api import Do
from .gatekeeper import SESSION_SECONDS
from .operations import RequestAction, Selection
from .pages import page, part
from .paging import Paged, Window
from .schemas import NewTicket

Text = Annotated[str, Form()]
_LISTS = {
    RequestKind.SUBJECT: "subjects",
    RequestKind.RECORD: "records",
    RequestKind.CLIENT: "clients",
    RequestKind.CLASS: "classes",
}


def _caller(request: Request) -> Caller:
    request.state.caller = request.app.state.gatekeeper.caller(request, by_session=True)
    return request.state.caller


def _sender(request: Request, caller: Annotated[Caller, Depends(_caller)], key: Text = "") -> Caller:
    if not hmac.compare_digest(key.encode(), request.app.state.gatekeeper.form_key(request, caller).encode()):
        raise Forbidden("This form is out of date, or came from another site. Go back, reload the page and try again.")
    return caller


Who = Annotated[Caller, Depends(_caller)]
Sender = Annotated[Caller, Depends(_sender)]
router = APIRouter()


def _to(*segments: object, done: str | None = None) -> RedirectResponse:
    return RedirectResponse(
        "/" + "/".join(quote(str(one), safe="") for one in segments) + f"?done={done}" * bool(done), 303
    )


def _signed_in(request: Request, cookie: str | None, refusal: str) -> Response:
    if cookie is None:
        return page(request, "sign_in.html", status=401, error=refusal)
    is_secure = request.headers.get("x-forwarded-proto", request.url.scheme) == "https"
    (response := _to()).set_cookie(
        request.app.state.gatekeeper.cookie, cookie, SESSION_SECONDS, secure=is_secure, httponly=True, samesite="lax"
    )
    return response


@router.get("/sign-in")
def sign_in_form(request: Request) -> Response:
    return page(request, "sign_in.html")


@router.post("/sign-in")
def sign_in(request: Request, token: Text = "") -> Response:
    return _signed_in(request, request.app.state.gatekeeper.sign_in(request, token), "That token is not in use.")


@router.get("/welcome/{code}")
def welcome(request: Request, code: str) -> Response:
    return _signed_in(
        request, request.app.state.gatekeeper.accept(request, code), "That link has been used, or is too old."
    )


@router.post("/sign-out")
def sign_out(request: Request, _: Sender) -> Response:
    request.app.state.gatekeeper.sign_out(request)
    (response := _to("sign-in")).delete_cookie(request.app.state.gatekeeper.cookie)
    return response


@router.get("/")
def home(who: Who) -> Response:
    return _to("requests" if Role.OFFICER in who.roles else "reviews" if Role.REVIEWER in who.roles else "models")


@router.get("/requests")
def requests(request: Request, _: Who, do: Do, window: Paged, show: Selection | None = None) -> Response:
    counts = {selection: len(do.requests(selection)) for selection in get_args(Selection)}
    show = show or ("waiting" if counts["waiting"] or not counts["all"] else "all")
    return page(request, "requests.html", counts=counts, show=show, found=api.list_requests(do, window, show))


@router.post("/search")
def search(request: Request, who: Sender, do: Do, text: Text = "") -> Response:
    found, window = do.search(who, text), Window(0, 1000)
    return page(request, "search.html", found=window.page(do.rows(window.of(found)), len(found)))


@router.get("/file")
def filing_form(request: Request, who: Who) -> Response:
    who.require(Role.OFFICER)
    return page(request, "file.html", typed={})


@router.post("/file")
def file(
    request: Request,
    who: Sender,
    do: Do,
    kind: Annotated[RequestKind, Form()],
    regime: Annotated[Regime, Form()],
    reference: Text = "",
    identifiers: Text = "",
    received: Text = "",
) -> Response:
    typed = {"reference": reference.strip(), "received": received, "regime": regime}
    body = NewTicket.model_validate(typed | {_LISTS[kind]: [*filter(None, map(str.strip, identifiers.splitlines()))]})
    try:
        for value in getattr(body, _LISTS[kind]):
            refuse_several_ids(kind, value)
        filing = do.file(who, body.reference, body.as_requests())
    except InputError as error:
        return page(
            request, "file.html", status=422, error=str(error), typed=typed | {"identifiers": identifiers, "kind": kind}
        )
    return _to("tickets", filing.ticket.id, done="filed" if filing.is_new else "repeated")


@router.post("/imports")
def import_file(request: Request, who: Sender, do: Do, table: UploadFile, encoding: Text = "") -> Response:
    try:
        filings = do.import_file(who, table.filename or "", table.file.read(), encoding)
    except InputError as error:
        return page(request, "file.html", status=422, error=str(error), typed={})
    shown = do.desk.describe([filing.ticket for filing in filings[:50]])
    return page(request, "imported.html", tickets=shown, total=len(filings), new=sum(one.is_new for one in filings))


@router.get("/tickets/{id}")
def ticket(request: Request, id: str, _: Who, do: Do) -> Response:
    return page(request, "ticket.html", ticket=api.show_ticket(id, do), actions=[*do.ticket_actions(id)])


@router.post("/tickets/{id}")
def change_ticket(
    id: str, who: Sender, do: Do, action: Annotated[RequestAction, Form()], reason: Text = ""
) -> Response:
    do.act_on_ticket(who, id, action, reason)
    return _to("tickets", id, done=action)


@router.get("/models/{name}/requests/{id}")
def show_request(request: Request, name: str, id: str, _: Who, do: Do) -> Response:
    return page(request, "request.html", row=do.request(name, id))


@router.post("/models/{name}/requests/{id}")
def change_request(
    name: str, id: str, who: Sender, do: Do, action: Annotated[RequestAction, Form()], reason: Text = ""
) -> Response:
    do.act_on_case(who, name, id, action, reason)
    return _to("models", name, "requests", id, done=action)


@router.get("/models/{name}/requests/{id}/receipt")
def receipt(name: str, id: str, _: Who, do: Do, download: bool = False) -> Response:
    html = api.show_receipt_page(name, id, do)
    return HTMLResponse(html, headers=_attachment(f"receipt-{id}.html") if download else None)


@router.get("/models/{name}/export")
def export(name: str, _: Who, do: Do) -> Response:
    return JSONResponse(do.export(name), headers=_attachment(f"receipts-{name}.json"))


@router.get("/models/{name}/key")
def public_key(name: str, _: Who, do: Do) -> Response:
    return JSONResponse(api.show_key(name, do), headers=_attachment(f"public-key-{name}.json"))


@router.get("/reviews")
def reviews(request: Request, _: Who, do: Do) -> Response:
    return page(request, "reviews.html", queue=do.reviews())


@router.get("/models/{name}/versions/{number}")
def review(request: Request, name: str, number: int, _: Who, do: Do) -> Response:
    ledger = do.desk.workspace(name).ledger
    # In one transaction, so that the state in the form is that of the evidence shown.
    with ledger.transaction():
        version, evidence = do.version(name, number), gather_evidence(ledger, number)
    is_open = Action.REJECT in version["actions"]
    decision = (
        part(request, "decision.html", name=name, version=version, is_final=evidence.version.is_imported)
        if is_open
        else None
    )
    header = part(request, "header.html", section="reviews" if is_open else "models")
    return HTMLResponse(render_review(evidence, Frame(part(request, "frame.css"), header, decision)))


@router.post("/models/{name}/versions/{number}")
def decide(
    name: str,
    number: int,
    who: Sender,
    do: Do,
    verb: Annotated[Literal["promote", "reject"], Form()],
    state: Text,
    reason: Text = "",
) -> Response:
    do.decide(who, name, number, verb, reason, state)
    return _to("models", name, "versions", number, done=verb)


@router.get("/models")
def models(request: Request, _: Who, do: Do) -> Response:
    if len(names := [*do.desk.names.values()]) == 1:
        return _to("models", names[0])
    return page(request, "models.html", overviews=[*map(do.overview, names)])


@router.get("/models/{name}")
def model(request: Request, name: str, _: Who, do: Do, window: Paged) -> Response:
    snapshot = do.desk.workspace(name).ledger.snapshot()
    lineage = snapshot.newest_live and lineage_graph(snapshot.versions, snapshot.newest_live)
    return page(
        request, "model.html", model=do.overview(name), found=api.list_versions(name, do, window), lineage=lineage
    )


@router.post("/models/{name}")
def start(name: str, who: Sender, do: Do, run: Annotated[Literal["erase", "verify"], Form()]) -> Response:
    do.start(who, name, run)
    return _to("models", name, done=run)


def _attachment(name: str) -> dict[str, str]:
    return {"Content-Disposition": f"attachment; filename*=UTF-8''{quote(name, safe='')}"}
