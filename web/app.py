"""The application, and how its errors are answered. No answer repeats what the caller sent."""

from collections.abc import Mapping
from importlib.metadata import version as installed_version

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse, RedirectResponse
from starlette.exceptions import HTTPException

from ..domain.access import Forbidden
from ..domain.errors import CheckFailed, Conflict, InputError, NotFound, RescindError
from ..domain.lifecycle import IllegalTransition
from ..domain.params.service import ServiceParams
from ..flows.worker import Worker
from ..service.desk import Desk
from . import api, console, schemas
from .gatekeeper import Gatekeeper, SignInNeeded
from .guard import Guard
from .operations import Operations
from .pages import error_page

_STATUSES = {
    Forbidden: 403,
    NotFound: 404,
    Conflict: 409,
    IllegalTransition: 409,
    CheckFailed: 409,
    InputError: 422,
    RescindError: 503,
}
_LOOPBACK = ("127.0.0.1", "localhost", "[::1]")
_FIELDS = {name for body in (schemas.NewTicket, schemas.Decision, schemas.Search) for name in body.model_fields}


def create_app(desk: Desk, workers: Mapping[str, Worker], settings: ServiceParams, *, is_local: bool = True) -> FastAPI:
    # FastAPI's own documentation pages would fetch their scripts from another host.
    app = FastAPI(title="Rescind", version=installed_version("rescind"), docs_url=None, redoc_url=None)
    app.state.operations = Operations(desk, workers, settings)
    # Browsers share cookies between the ports of a host.
    app.state.gatekeeper = Gatekeeper(desk.home.ledger, settings, f"rescind-{desk.home.id[:8]}")
    app.include_router(api.router)
    app.include_router(console.router, include_in_schema=False)
    app.add_api_route("/api/v1/openapi.json", app.openapi, include_in_schema=False)
    app.add_api_route("/health", lambda: {"ok": True}, include_in_schema=False)
    for kind in (RescindError, HTTPException, RequestValidationError, Exception):
        app.add_exception_handler(kind, _answer)
    hosts = {*_LOOPBACK, *map(str.lower, settings.hosts)} if is_local or settings.hosts else None
    app.add_middleware(Guard, hosts=hosts)
    return app


def _answer(request: Request, error: Exception) -> Response:
    status, message, headers = 500, "Rescind failed unexpectedly. Its log has the details.", None
    if isinstance(error, HTTPException):
        status, message, headers = error.status_code, error.detail, error.headers
    elif isinstance(error, RequestValidationError):
        status, message = 422, " ".join(dict.fromkeys(map(_fault, error.errors()[:10])))
    elif isinstance(error, RescindError):
        status, message = next(code for kind, code in _STATUSES.items() if isinstance(error, kind)), str(error)
    else:
        headers = {"Connection": "close"}  # as the server is about to
    if request.url.path.startswith("/api/"):
        return JSONResponse({"error": message}, status, headers)
    return (
        RedirectResponse("/sign-in", 303) if isinstance(error, SignInNeeded) else error_page(request, status, message)
    )


def _fault(fault: Mapping) -> str:
    if fault["type"] == "extra_forbidden":
        return "The body has a key that this route does not know. See /openapi.json."
    place, *within = fault["loc"]
    return f"{within[0] if within and (place != 'body' or within[0] in _FIELDS) else place}: {fault['msg']}."
