"""Draw the console's pages. They have no script, and fetch nothing."""

from datetime import date
from pathlib import Path
from typing import Any

from fastapi import Request
from fastapi.responses import HTMLResponse
from markupsafe import Markup

from ..domain.access import Role
from ..reports.figures import moment, number
from ..reports.templates import templates_in
from .words import EVENTS, NOTICES, STATES, time_left

_templates = templates_in(Path(__file__).with_name("templates"))
_templates.globals |= {"events": EVENTS, "states": STATES, "time_left": time_left, "moment": moment, "number": number}


def part(request: Request, template: str, /, **values: Any) -> Markup:
    caller, state = getattr(request.state, "caller", None), request.app.state
    shared = {
        "caller": caller,
        "is_officer": caller and Role.OFFICER in caller.roles,
        "is_reviewer": caller and Role.REVIEWER in caller.roles,
        "form_key": caller and state.gatekeeper.form_key(request, caller),
        "has_session": state.gatekeeper.cookie in request.cookies,
        "names": [*state.operations.desk.names.values()],
        "reviews_waiting": len(state.operations.reviews()) if caller else 0,
        "notice": NOTICES.get(request.query_params.get("done", "")),
        "section": "",
        "error": None,
        "today": date.today().isoformat(),
    }
    return Markup(_templates.get_template(template).render(shared | values))


def page(request: Request, template: str, /, status: int = 200, **values: Any) -> HTMLResponse:
    return HTMLResponse(part(request, template, **values), status)


def error_page(request: Request, status: int, message: str) -> HTMLResponse:
    titles = {
        403: "That is not yours to do",
        404: "That page does not exist",
        409: "Nothing was changed",
        422: "Nothing was changed",
    }
    # The ledger may be what has failed, so nothing is read for this page.
    values = {
        "title": titles.get(status, "That did not work"),
        "error": message,
        "caller": None,
        "notice": None,
        "section": "",
    }
    return HTMLResponse(_templates.get_template("error.html").render(values), status)
