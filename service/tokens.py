"""The tokens that callers of the service show. The ledger has only their hashes."""

import hashlib
import secrets

from ..backends.ledger import Ledger
from ..backends.ledger.ledger import now
from ..backends.ledger.service_records import Token, Tokens
from ..domain.access import Caller, Role
from ..domain.errors import InputError, NotFound

_LONGEST_NAME = 100


def add_token(ledger: Ledger, name: str, role: Role) -> str:
    """Returns the token itself, which nothing stores."""
    if not (name.strip() == name and name.isprintable() and 0 < len(name) <= _LONGEST_NAME):
        raise InputError(f"A token's name is 1 to {_LONGEST_NAME} printable characters, with no space at either end.")
    secret = f"rescind_{secrets.token_urlsafe(32)}"
    with ledger.transaction():
        if any(token.name == name and not token.revoked for token in list_tokens(ledger)):
            raise InputError(f"There is a token named {name!r} already. Revoke it, or choose another name.")
        Tokens(ledger).add(Token(token_digest(secret), name, Role(role), now()))
    return secret


def list_tokens(ledger: Ledger) -> list[Token]:
    return Tokens(ledger).all()


def revoke_token(ledger: Ledger, name: str) -> None:
    if not (live := [token for token in list_tokens(ledger) if token.name == name and not token.revoked]):
        raise NotFound(f"No token in use is named {name!r}. `rescind token list` shows them.")
    Tokens(ledger).revoke(live[0])


def token_digest(secret: str) -> str:
    """A token is 256 random bits, so a quick hash is enough."""
    return hashlib.sha256(secret.encode(errors="replace")).hexdigest()


def holder_of(ledger: Ledger, digest: str) -> Caller | None:
    live = (token for token in list_tokens(ledger) if token.digest == digest and not token.revoked)
    return next((Caller(token.name, frozenset({token.role})) for token in live), None)
