"""Who is calling: by a token, by a session of the console, or by a sign-on proxy's header."""

import hmac
import secrets
import time
from collections import Counter
from dataclasses import dataclass
from threading import Lock

from starlette.exceptions import HTTPException
from starlette.requests import Request

from ..backends.ledger import Ledger
from ..domain.access import Caller, Forbidden, Role
from ..domain.params.service import ServiceParams
from ..service.tokens import holder_of, token_digest

SESSION_SECONDS, _INVITATION_SECONDS = 12 * 3600, 600
_FAILURES_PER_MINUTE = 120


class SignInNeeded(HTTPException):
    def __init__(self) -> None:
        super().__init__(
            401, "Give a token that is in use: `Authorization: Bearer TOKEN`.", {"WWW-Authenticate": "Bearer"}
        )


@dataclass(frozen=True)
class _Session:
    who: str | Caller
    """The digest of a token, which is looked up each time so that revoking it ends the session."""
    ends: float


class Gatekeeper:
    def __init__(self, ledger: Ledger, settings: ServiceParams, cookie: str) -> None:
        self.cookie, self._ledger, self._settings = cookie, ledger, settings
        self._sessions, self._invitations = dict[str, _Session](), dict[str, _Session]()
        self._secret, self._lock = secrets.token_bytes(32), Lock()
        self._minute, self._calls = 0, Counter[str]()

    def caller(self, request: Request, *, by_session: bool) -> Caller:
        scheme, _, token = request.headers.get("authorization", "").partition(" ")
        caller = holder_of(self._ledger, token_digest(token.strip())) if scheme.lower() == "bearer" else None
        caller = caller or self._named_by_proxy(request)
        if not caller and by_session and (session := self._sessions.get(request.cookies.get(self.cookie, ""))):
            caller = self._of(session)
        if caller is None:
            self._count_failure(request)
            raise SignInNeeded
        self._count(f"caller {caller.name}", self._settings.requests_per_minute)
        return caller

    def sign_in(self, request: Request, token: str) -> str | None:
        """The cookie of a new session."""
        session = _Session(token_digest(token.strip()), time.time() + SESSION_SECONDS)
        return self._started(request, session)

    def invite(self, caller: Caller) -> str:
        self._invitations[code := secrets.token_urlsafe(24)] = _Session(caller, time.time() + _INVITATION_SECONDS)
        return code

    def accept(self, request: Request, code: str) -> str | None:
        caller = self._of(invitation) if (invitation := self._invitations.pop(code, None)) else None
        return self._started(request, caller and _Session(caller, time.time() + SESSION_SECONDS))

    def sign_out(self, request: Request) -> None:
        self._sessions.pop(request.cookies.get(self.cookie, ""), None)

    def form_key(self, request: Request, caller: Caller) -> str:
        """Goes into every form. Another site's page cannot read it, and so cannot send it."""
        return hmac.new(
            self._secret, f"{request.cookies.get(self.cookie)} {caller.name}".encode(), "sha256"
        ).hexdigest()

    def _of(self, session: _Session) -> Caller | None:
        if session.ends < time.time():
            return None
        return session.who if isinstance(session.who, Caller) else holder_of(self._ledger, session.who)

    def _started(self, request: Request, session: _Session | None) -> str | None:
        if session is None or (caller := self._of(session)) is None:
            return self._count_failure(request)
        self._count(f"caller {caller.name}", self._settings.requests_per_minute)
        with self._lock:
            self._sessions = {key: kept for key, kept in self._sessions.items() if kept.ends > time.time()}
            self._sessions[cookie := secrets.token_urlsafe(32)] = session
        return cookie

    def _named_by_proxy(self, request: Request) -> Caller | None:
        settings = self._settings
        if not (settings.user_header and request.client and request.client.host in settings.proxies):
            return None
        # Two would mean that the proxy has added its own to one that the caller sent.
        if len(names := request.headers.getlist(settings.user_header)) != 1 or not names[0]:
            return None
        if (role := settings.roles.get(names[0], settings.roles.get("*"))) is None:
            raise Forbidden("You are signed in, and have no role here. Ask for one in service.roles.")
        return Caller(names[0], frozenset({Role(role)}))

    def _count_failure(self, request: Request) -> None:
        self._count(f"failure {request.client and request.client.host}", _FAILURES_PER_MINUTE)

    def _count(self, who: str, most: int) -> None:
        minute, second = divmod(int(time.time()), 60)
        with self._lock:
            if minute != self._minute:
                self._minute, self._calls = minute, Counter()
            self._calls[who] += 1
            if self._calls[who] > most:
                raise HTTPException(
                    429, "Too many calls. Try again within a minute.", {"Retry-After": str(60 - second)}
                )
