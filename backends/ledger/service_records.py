"""The service's own tables in a ledger: tickets and tokens."""

import re
from collections.abc import Collection
from dataclasses import asdict, dataclass, replace

from sqlalchemy import ColumnElement, Row, insert, select, update

from ...domain.access import Role
from ...domain.tickets import Ticket
from .ledger import Ledger, now
from .tables import tickets, tokens


class Tickets:
    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger

    def add(self, ticket: Ticket) -> Ticket:
        """Returns it with its id."""
        values = {key: value for key, value in asdict(ticket).items() if key != "id"} | {"is_announced": False}
        with self._ledger.transaction() as connection:
            return replace(ticket, id=f"T{connection.scalar(insert(tickets).returning(tickets.c.number), values)}")

    def with_id(self, ticket_id: str) -> Ticket | None:
        found = re.fullmatch(r"T([0-9]{1,9})", ticket_id)
        return next(iter(self._where(tickets.c.number == int(found[1]))), None) if found else None

    def with_references(self, references: Collection[str]) -> dict[str, Ticket]:
        return {ticket.reference: ticket for ticket in self._where(tickets.c.reference.in_(references))}

    def all(self) -> list[Ticket]:
        return self._where()

    def unannounced(self) -> list[Ticket]:
        return self._where(~tickets.c.is_announced)

    def note_announced(self, ticket: Ticket) -> None:
        with self._ledger.transaction() as connection:
            connection.execute(update(tickets).where(tickets.c.reference == ticket.reference).values(is_announced=True))

    def _where(self, *conditions: ColumnElement[bool]) -> list[Ticket]:
        with self._ledger.transaction() as connection:
            return list(map(_ticket, connection.execute(select(tickets).where(*conditions).order_by(tickets.c.number))))


@dataclass(frozen=True)
class Token:
    digest: str
    name: str
    role: Role
    created: str
    revoked: str | None = None


class Tokens:
    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger

    def all(self) -> list[Token]:
        with self._ledger.transaction() as connection:
            rows = connection.execute(select(tokens).order_by(tokens.c.created, tokens.c.name))
            return [Token(digest, name, Role(role), *dates) for digest, name, role, *dates in rows]

    def add(self, token: Token) -> None:
        with self._ledger.transaction() as connection:
            connection.execute(insert(tokens).values(asdict(token)))

    def revoke(self, token: Token) -> None:
        with self._ledger.transaction() as connection:
            connection.execute(update(tokens).where(tokens.c.digest == token.digest).values(revoked=now()))


def _ticket(row: Row) -> Ticket:
    return Ticket(f"T{row.number}", row.reference, row.fingerprint, row.created, row.filed_by, row.requests)
