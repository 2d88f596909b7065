"""Reading and writing the ledger. Every change leaves an event, and must be one that the life cycle allows."""

import json
import re
import sys
import threading
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, fields, replace
from datetime import UTC, date, datetime
from enum import StrEnum
from typing import Any

from sqlalchemy import BindParameter, Connection, Row, bindparam, delete, func, insert, select, update

from ...domain.comparisons import Comparison
from ...domain.deadlines import Regime
from ...domain.errors import CheckFailed, InputError, NotFound
from ...domain.goals import Goal
from ...domain.lifecycle import IllegalTransition, Phase, Transition, advance, check_status_change, phase
from ...domain.receipts.documents import Document, parse
from ...domain.requests import Request, RequestKind, RequestState, Selector
from ...domain.snapshot import Snapshot
from ...domain.versions import Status, Version
from . import tables
from .database import Database
from .memory import Memory

_PLAIN_FIELDS = [item.name for item in fields(Request) if item.name not in ("id", "selector")]
_ANNOTATIONS = {"note", "received", "regime", "due", "extended", "reference"}
_REQUEST_COLUMNS = tables.requests.columns.keys()


class Fact(StrEnum):
    DATA_OBJECT = "data object"
    """What DVC has ever called a shard, or a listing of them."""
    DATA_REMOTE = "data remote"
    DATA_CACHE = "data cache"
    REMOTE_MARKER = "remote marker"
    """The token that was left in a remote, and after a space its address."""
    OUTGROWN_INGESTION = "outgrown ingestion"
    """One to which records were added later."""
    RAY_CLUSTER = "ray cluster"
    ANNOUNCED_PROMOTION = "announced promotion"
    KEY_ROTATION = "key rotation"
    """The old public key, the number of the last receipt that it may have signed, and the new key."""


@dataclass(frozen=True)
class Event:
    at: str
    what: str
    detail: Mapping[str, Any]


@dataclass(frozen=True)
class CacheNode:
    """A folder on a Ray node in which features were cached."""

    token: str
    host: str
    folder: str
    is_gone: bool = False
    """An operator has said that it cannot be reached again."""


def now() -> str:
    return datetime.now(UTC).isoformat(timespec="seconds")


class Ledger:
    def __init__(self, database: Database) -> None:
        self.database = database
        self._of_thread, self._turn = threading.local(), threading.Lock()
        self._memory: Memory | None = None
        self._has_written = False

    @classmethod
    def open(cls, database: Database) -> "Ledger":
        # An empty ledger in its place would forget every request, and let erased records back in.
        if not database.exists():
            raise InputError(f"The ledger {database.name} is missing. Restore it from a backup.")
        database.upgrade()
        return cls(database)

    @contextmanager
    def transaction(self) -> Iterator[Connection]:
        """All the changes that this thread makes inside happen, or none does. Other threads wait their turn."""
        if (joined := getattr(self._of_thread, "connection", None)) is not None:
            yield joined
            return
        # The database would make threads wait too, but by polling, and in no order.
        with self._turn:
            try:
                with self.database.begin() as connection:
                    self._of_thread.connection = connection
                    yield connection
            except BaseException:
                if self._memory and self._has_written:
                    self._memory.clear()
                raise
            finally:
                self._of_thread.connection, self._has_written = None, False

    @contextmanager
    def remembering(self) -> Iterator[None]:
        self._memory = Memory(_request, _version)
        try:
            yield
        finally:
            self._memory = None

    def last_event(self) -> int:
        """It grows with every change to a request or a version."""
        return self._rows(select(func.max(tables.events.c.number)))[0][0] or 0

    def requests(self, *states: RequestState) -> list[Request]:
        """The requests in these states, or else all, in the order filed."""
        if memory := self._memory:
            with self.transaction() as connection:
                return [one for one in memory.update(connection).requests.values() if not states or one.state in states]
        query = select(tables.requests).order_by(tables.requests.c.number)
        return list(map(_request, self._rows(query.where(tables.requests.c.state.in_(states)) if states else query)))

    def request(self, request_id: str) -> Request:
        rows = self._rows(select(tables.requests).where(tables.requests.c.number == _number(request_id)))
        if not rows:
            raise NotFound(f"There is no request {request_id!r}. `rescind request list` shows their ids.")
        return _request(rows[0])

    def snapshot(self) -> Snapshot:
        with self.transaction():
            return Snapshot(self.requests(), {version.number: version for version in self.versions()})

    def add_request(self, request: Request, detail: Mapping[str, Any] | None = None) -> Request:
        """Returns the request with its id."""
        if phase(request) is not Phase.FILED:
            raise IllegalTransition(f"A new request is open, and this one is {phase(request)}.")
        with self.transaction() as connection:
            values = {**vars(request.selector), **{name: getattr(request, name) for name in _PLAIN_FIELDS}}
            number = connection.scalar(insert(tables.requests).returning(tables.requests.c.number), values)
            self._record("filed", detail or {}, request=number)
        return replace(request, id=f"R{number}")

    def move(
        self,
        requests: Sequence[Request],
        transition: Transition,
        detail: Mapping[str, Any] | None = None,
        *,
        records: Mapping[str, int] | None = None,
        version: int | None = None,
    ) -> list[Request]:
        """Move all the requests or none, each from the phase in which the caller saw it.

        `records` are the counts by request. A `reason` in the detail becomes the request's note.
        """
        with self.transaction():
            moved, counts = [], records or {}
            for seen, stored in zip(requests, self._as_stored(requests), strict=True):
                if phase(stored) is not phase(seen):
                    raise IllegalTransition(f"{seen.id} was {phase(seen)}, and is now {phase(stored)}. Try again.")
                after = advance(stored, transition, date.today(), records=counts.get(seen.id), version=version)
                moved.append(replace(after, note=(detail or {}).get("reason", after.note)))
            self._write(moved, transition, detail)
        return moved

    def annotate(
        self, requests: Sequence[Request], what: str, detail: Mapping[str, Any] | None = None, **changes: Any
    ) -> list[Request]:
        """Give each request an event that is no move of the life cycle, and perhaps a new note or deadline."""
        if what in list(Transition) or not changes.keys() <= _ANNOTATIONS:
            raise IllegalTransition(f"The event {what!r} would move a request, which only a transition may do.")
        with self.transaction():
            changed = [replace(stored, **changes) for stored in self._as_stored(requests)]
            self._write(changed, what, detail)
        return changed

    def versions(self) -> list[Version]:
        if memory := self._memory:
            with self.transaction() as connection:
                return list(memory.update(connection).versions.values())
        return list(map(_version, self._rows(select(tables.versions).order_by(tables.versions.c.number))))

    def version(self, number: int) -> Version:
        known = {version.number: version for version in self.versions()}
        if number not in known:
            listed = f"There are: {', '.join(map(str, known))}." if known else "Run `rescind train` first."
            raise NotFound(f"There is no model version {number}. {listed}")
        return known[number]

    def add_version(self, version: Version) -> None:
        """Make it the challenger. The one that it replaces is archived."""
        if version.status is not Status.CHALLENGER:
            raise IllegalTransition(f"A new version is the challenger, and this one is {version.status}.")
        with self.transaction() as connection:
            if replaced := self.snapshot().challenger:
                self.set_status(replaced, Status.ARCHIVED)
            values = {"number": version.number, "status": version.status, "record": version.to_json()}
            connection.execute(insert(tables.versions).values(values))
            self._record("registered", {}, version=version.number)

    def set_status(self, version: Version, status: Status, detail: Mapping[str, Any] | None = None) -> None:
        """Change the status, from the one in which the caller saw the version."""
        with self.transaction() as connection:
            snapshot = self.snapshot()
            if (stored := snapshot.versions[version.number]).status is not version.status:
                raise IllegalTransition(f"Version {version.number} was {version.status}, and is now {stored.status}.")
            check_status_change(stored, status, snapshot)
            connection.execute(
                update(tables.versions).where(tables.versions.c.number == version.number).values(status=status)
            )
            self._record(status.value, detail or {}, version=version.number)

    def events(self, about: Request | Version) -> list[Event]:
        columns = tables.events.c
        which = columns.request == _number(about.id) if isinstance(about, Request) else columns.version == about.number
        rows = self._rows(select(tables.events).where(which).order_by(columns.number))
        return [Event(row.at, row.what, row.detail) for row in rows]

    def histories(self, requests: Sequence[Request]) -> dict[str, list[Event]]:
        """Each request's events, by its id."""
        columns, found = tables.events.c, {request.id: [] for request in requests}
        query = select(tables.events).where(columns.request.in_(_numbers(requests))).order_by(columns.number)
        for row in self._rows(query):
            found[f"R{row.request}"].append(Event(row.at, row.what, row.detail))
        return found

    def request_events(self, *kinds: str) -> list[tuple[str, Event]]:
        """The events of these kinds, each with its request's id."""
        columns = tables.events.c
        query = select(tables.events).where(columns.what.in_(kinds)).order_by(columns.number)
        with self.transaction() as connection:
            rows = list(self._memory.update(connection).events(kinds) if self._memory else connection.execute(query))
        return [(f"R{row.request}", Event(row.at, row.what, row.detail)) for row in rows]

    def promotions(self) -> list[tuple[int, str]]:
        """Each version that became the champion, and when, in order."""
        columns = tables.events.c
        rows = self._rows(select(tables.events).where(columns.what == Status.CHAMPION).order_by(columns.number))
        return [(row.version, row.at) for row in rows]

    def add_receipt(self, request: Request, receipt: Mapping[str, Any]) -> None:
        values = {"number": receipt["sequence"], "request": _number(request.id), "document": json.dumps(receipt)}
        with self.transaction() as connection:
            connection.execute(insert(tables.receipts), values)

    def receipts(self, of: Request | None = None) -> dict[str, Document]:
        """The receipts by request, in the order of the chain."""
        query = select(tables.receipts).order_by(tables.receipts.c.number)
        rows = self._rows(query.where(tables.receipts.c.request == _number(of.id)) if of else query)
        return {f"R{row.request}": _receipt(row) for row in rows}

    def last_receipt(self) -> Document | None:
        rows = self._rows(select(tables.receipts).order_by(tables.receipts.c.number.desc()).limit(1))
        return _receipt(rows[0]) if rows else None

    def comparisons(self) -> list[Comparison]:
        """The comparisons, oldest first."""
        rows = self._rows(select(tables.comparisons).order_by(tables.comparisons.c.number))
        return [Comparison.from_json(row.record) for row in rows]

    def add_comparison(self, comparison: Comparison) -> None:
        with self.transaction() as connection:
            connection.execute(insert(tables.comparisons).values(record=asdict(comparison)))

    def known(self, kind: Fact) -> set[str]:
        return {row.value for row in self._rows(select(tables.facts).where(tables.facts.c.kind == kind.value))}

    def remember(self, kind: Fact, values: Iterable[str]) -> None:
        with self.transaction() as connection:
            if new := set(values) - self.known(kind):
                connection.execute(insert(tables.facts), [{"kind": kind.value, "value": text} for text in sorted(new)])

    def cache_nodes(self) -> list[CacheNode]:
        return [CacheNode(*row) for row in self._rows(select(tables.cache_nodes).order_by(tables.cache_nodes.c.host))]

    def put_cache_node(self, node: CacheNode) -> None:
        with self.transaction() as connection:
            if node not in self.cache_nodes():
                connection.execute(delete(tables.cache_nodes).where(tables.cache_nodes.c.token == node.token))
                connection.execute(insert(tables.cache_nodes).values(asdict(node)))
                self._record("cache_node", asdict(node))

    def _as_stored(self, requests: Sequence[Request]) -> list[Request]:
        rows = self._rows(select(tables.requests).where(tables.requests.c.number.in_(_numbers(requests))))
        by_id = {request.id: request for request in map(_request, rows)}
        return [by_id[request.id] for request in requests]

    def _write(self, requests: Sequence[Request], what: str, detail: Mapping[str, Any] | None) -> None:
        if not requests:
            return
        which = [{"request": _number(request.id)} for request in requests]
        values = [{name: getattr(request, name) for name in _PLAIN_FIELDS} for request in requests]
        change = update(tables.requests).where(tables.requests.c.number == bindparam("request"))
        event = {"at": now(), "what": str(what), "detail": dict(detail or {})}
        with self.transaction() as connection:
            self._has_written = True
            connection.execute(change, [row | key for row, key in zip(values, which, strict=True)])
            connection.execute(insert(tables.events), [event | key for key in which])

    def _rows(self, query: Any) -> list[Row]:
        with self.transaction() as connection:
            return list(connection.execute(query))

    def _record(self, what: str, detail: Mapping[str, Any], **about: int | None) -> None:
        with self.transaction() as connection:
            self._has_written = True
            connection.execute(insert(tables.events), {"at": now(), "what": what, "detail": dict(detail), **about})


def _number(request_id: str) -> int:
    found = re.fullmatch(r"[Rr]?([0-9]{1,9})", request_id.strip())
    return int(found[1]) if found else -1


def _numbers(requests: Sequence[Request]) -> BindParameter[Any]:
    """They go into the statement's text, since a database takes only so many parameters."""
    return bindparam("numbers", [_number(request.id) for request in requests], literal_execute=True)


def _receipt(row: Row) -> Document:
    with suppress(ValueError):
        receipt = parse(row.document)
        if isinstance(receipt, dict) and receipt.get("sequence") == row.number:
            return receipt
    raise CheckFailed(f"The ledger's receipt of R{row.request} is damaged. Restore the ledger from a backup.")


def _version(row: Row) -> Version:
    # Each version lists all earlier requests again, so their ids are shared.
    return replace(
        version := Version.from_json({**row.record, "status": row.status}),
        excludes=tuple(map(sys.intern, version.excludes)),
    )


def _request(row: Row) -> Request:
    values = dict(zip(_REQUEST_COLUMNS, row, strict=True))
    selector = Selector(RequestKind(values.pop("kind")), values.pop("key"), values.pop("keyword"))
    values |= {"state": RequestState(values["state"]), "regime": Regime(values["regime"]), "goal": Goal(values["goal"])}
    return Request(f"R{values.pop('number')}", selector, **values)
