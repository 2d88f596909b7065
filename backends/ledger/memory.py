"""The ledger's requests, versions and events, for a process that reads them again and again.

Every change leaves an event, so the events after the last known one say what must be read anew.
"""

from collections.abc import Callable, Iterable
from heapq import merge

from sqlalchemy import Connection, Row, select

from ...domain.requests import Request
from ...domain.versions import Version
from . import tables

_CHANGED = select(tables.events).order_by(tables.events.c.number)


class Memory:
    def __init__(self, as_request: Callable[[Row], Request], as_version: Callable[[Row], Version]) -> None:
        self._as_request, self._as_version = as_request, as_version
        self.clear()

    def clear(self) -> None:
        self.requests: dict[int, Request] = {}
        self.versions: dict[int, Version] = {}
        self._events: dict[str, list[Row]] = {}
        self._last: Row | None = None

    def events(self, kinds: Iterable[str]) -> Iterable[Row]:
        return merge(*(self._events.get(kind, ()) for kind in kinds), key=lambda row: row.number)

    def update(self, connection: Connection) -> "Memory":
        is_new = tables.events.c.number >= (self._last.number if self._last else 0)
        rows = list(connection.execute(_CHANGED.where(is_new)))
        if self._last and (not rows or rows.pop(0)[:5] != self._last[:5]):
            self.clear()  # a backup has been restored
            return self.update(connection)
        sides = (
            (tables.requests, "request", self.requests, self._as_request),
            (tables.versions, "version", self.versions, self._as_version),
        )
        for table, column, kept, convert in sides if rows else ():
            changed = table.c.number.in_(
                select(tables.events.c[column]).where(tables.events.c.number >= rows[0].number)
            )
            for row in connection.execute(select(table).where(changed).order_by(table.c.number)):
                kept[row.number] = convert(row)  # pyright: ignore[reportArgumentType]
        for row in rows:
            self._events.setdefault(row.what, []).append(row)
            self._last = row
        return self
