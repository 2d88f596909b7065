"""What holds for every request, before any route sees it."""

from collections.abc import Collection

from starlette.datastructures import Headers, MutableHeaders
from starlette.exceptions import HTTPException
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from ..backends.limits import MAX_REQUEST_FILE_BYTES, MIB

_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; style-src 'unsafe-inline'; img-src data:; form-action 'self'; "
    "frame-ancestors 'none'; base-uri 'none'",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cache-Control": "no-store",
}


class Guard:
    def __init__(self, app: ASGIApp, hosts: Collection[str] | None) -> None:
        """`hosts` keeps out a page whose own name has been pointed at this address. None allows any."""
        self._app, self._hosts = app, hosts

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        headers, received = Headers(scope=scope), 0
        limit = MAX_REQUEST_FILE_BYTES + MIB if scope["path"].endswith("/imports") else MIB
        too_large = f"The body is over the limit of {limit // MIB} MiB."

        async def counting() -> Message:
            nonlocal received
            received += len((message := await receive()).get("body", b""))
            if received > limit:
                raise HTTPException(413, too_large)
            return message

        async def with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_HEADERS)
            await send(message)

        app, host = self._app, headers.get("host", "").lower()
        if self._hosts is not None and {host, host.rpartition(":")[0]}.isdisjoint(self._hosts):
            app = JSONResponse({"error": "This service does not answer to that name. Add it to service.hosts."}, 421)
        elif (length := headers.get("content-length", "")).isdecimal() and int(length) > limit:
            app = JSONResponse({"error": too_large}, 413)
        elif scope["method"] not in ("GET", "HEAD") and _is_from_another_site(headers):
            app = JSONResponse({"error": "A page of another site may not change anything here."}, 403)
        await app(scope, counting, with_headers)


def _is_from_another_site(headers: Headers) -> bool:
    """Browsers send one of these headers, and programs neither."""
    if site := headers.get("sec-fetch-site"):
        return site not in ("same-origin", "none")
    return "origin" in headers and headers["origin"].partition("://")[2] != headers.get("host")
