"""Stands in front of a web UI. Loopback alone would let in every user of the machine, with the owner's file access."""

import os
from dataclasses import dataclass
from secrets import compare_digest

from starlette.datastructures import MutableHeaders
from starlette.requests import HTTPConnection
from starlette.responses import PlainTextResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send
from starlette.websockets import WebSocketClose
from uvicorn.importer import import_from_string

APP_VARIABLE, TOKEN_VARIABLE = "RESCIND_UI_APP", "RESCIND_UI_TOKEN"
_ONLY_THIS_SERVER = "default-src 'self' 'unsafe-inline' 'unsafe-eval' data: blob:"
# Neither has a switch. MLflow's assistant would call a language model, and Prefect would fetch its list of workers.
_CLOSED_PATHS = ("/ajax-api/3.0/mlflow/assistant", "/api/collections/")


@dataclass(frozen=True)
class Guard:
    """Admits a link with the token, and then that browser by a cookie. The pages may load from no other host."""

    app: ASGIApp
    token: str

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            return await self.app(scope, receive, send)
        request = HTTPConnection(scope)
        # Browsers share cookies among all the ports of a host, and send them from pages on any of those.
        cookie, own_origin = f"rescind-{request.url.port}", f"http://{request.url.netloc}"
        offered = request.query_params.get("token") or request.cookies.get(cookie, "")
        is_foreign = request.headers.get("origin", own_origin) != own_origin
        if is_foreign or not compare_digest(offered.encode(), self.token.encode()):
            refusal = PlainTextResponse("Open the link that `rescind ui` printed, with its token.", 403)
            return await (refusal if scope["type"] == "http" else WebSocketClose())(scope, receive, send)
        if scope["path"].startswith(_CLOSED_PATHS):
            return await PlainTextResponse("This page would contact another host.", 403)(scope, receive, send)

        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                headers.append("content-security-policy", _ONLY_THIS_SERVER)
                headers.append("set-cookie", f"{cookie}={self.token}; Path=/; HttpOnly; SameSite=Strict")
            await send(message)

        return await self.app(scope, receive, send_with_headers)


def guarded_app() -> Guard:
    return Guard(import_from_string(os.environ[APP_VARIABLE])(), os.environ[TOKEN_VARIABLE])
