"""The ledger's database, a SQLite file or a PostgreSQL schema, with its tables brought up to date."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any
from zlib import crc32

from sqlalchemy import URL, Connection, Engine, NullPool, create_engine, event, inspect, text
from sqlalchemy.exc import DatabaseError, IntegrityError, OperationalError

from ...domain.errors import InputError, RunFailed
from ..storage.postgresql import driver_url
from .tables import REVISION

_WAIT_SECONDS = 60
_run_locks: dict[str, int] = {}
"""For each ledger on which this process has a run, the server's process that holds the run's lock."""


class Database(ABC):
    name: str
    engine: Engine

    @abstractmethod
    def exists(self) -> bool: ...

    def create(self) -> None:
        self.upgrade()

    @contextmanager
    def begin(self) -> Iterator[Connection]:
        """Takes the write lock at once, so that what a transaction has read still holds when it writes."""
        with self._reporting(), self.engine.begin() as connection:
            yield connection

    @contextmanager
    def one_run(self) -> Iterator[bool]:
        """Whether no other machine has a run at work. None can, unless the database is on a server."""
        yield True

    def upgrade(self) -> None:
        with self.begin() as connection:
            is_new = not inspect(connection).has_table("alembic_version")
            found = "" if is_new else connection.scalar(text("SELECT version_num FROM alembic_version"))
            if found > REVISION:
                raise InputError(f"The ledger {self.name} has format {found}. Upgrade Rescind to open it.")
            if found < REVISION:
                _migrate(connection)

    @contextmanager
    def _reporting(self) -> Iterator[None]:
        try:
            yield
        except IntegrityError:
            raise
        except DatabaseError as error:
            reason = str(error.orig).strip().splitlines()[0]
            raise RunFailed(f"The ledger {self.name} cannot be used: {reason}. Mend that and try again.") from error


class SqliteFile(Database):
    def __init__(self, path: Path) -> None:
        self.name, self._path = str(path), path
        url = URL.create("sqlite", database=str(path))
        self.engine = create_engine(url, poolclass=NullPool, connect_args={"timeout": _WAIT_SECONDS})

        @event.listens_for(self.engine, "connect")
        def configure(connection: Any, _: object) -> None:
            connection.isolation_level = None
            connection.executescript("PRAGMA foreign_keys = ON; PRAGMA secure_delete = ON")

        @event.listens_for(self.engine, "begin")
        def begin(connection: Connection) -> None:
            connection.exec_driver_sql("BEGIN IMMEDIATE")

    def exists(self) -> bool:
        return self._path.is_file() and self._path.stat().st_size > 0


class PostgresSchema(Database):
    """A schema named after the workspace, so that a database can be shared and a wrong address finds no ledger."""

    def __init__(self, address: str, workspace_id: str) -> None:
        self._schema = f"rescind_{workspace_id}"
        self._lock_key = crc32(self._schema.encode()) >> 1
        self._is_held = text(
            "SELECT count(*) FROM pg_locks WHERE locktype = 'advisory' AND granted AND pid = :holder "
            f"AND classid = {self._lock_key} AND objid = 1"
        )
        self.name = f"{self._schema} in {address}"
        self.engine = create_engine(driver_url(address), poolclass=NullPool, connect_args={"connect_timeout": 10})

    def exists(self) -> bool:
        with self.begin() as connection:
            return inspect(connection).has_table("alembic_version", self._schema)

    def create(self) -> None:
        with self.begin() as connection:
            connection.exec_driver_sql(f"CREATE SCHEMA {self._schema}")
        super().create()

    @contextmanager
    def begin(self) -> Iterator[Connection]:
        with super().begin() as connection:
            connection.exec_driver_sql(
                "SET TRANSACTION ISOLATION LEVEL READ COMMITTED; "
                f"SET LOCAL search_path = {self._schema}; SET LOCAL lock_timeout = '{_WAIT_SECONDS}s'; "
                f"SELECT pg_advisory_xact_lock({self._lock_key}, 0)"
            )
            if (holder := _run_locks.get(self.name)) and not connection.scalar(self._is_held, {"holder": holder}):
                raise RunFailed(
                    f"This run lost its lock on the ledger {self.name} with its connection, and has stopped, since "
                    "another run may be at work. Run the command again."
                )
            yield connection

    @contextmanager
    def one_run(self) -> Iterator[bool]:
        """The server drops the lock with the connection, and notices a machine that has died within two minutes."""
        with self._reporting():
            connection = self.engine.connect().execution_options(isolation_level="AUTOCOMMIT")
            connection.exec_driver_sql("SET tcp_keepalives_idle = 30; SET tcp_keepalives_interval = 10")
            is_free = connection.scalar(text(f"SELECT pg_try_advisory_lock({self._lock_key}, 1)"))
            if is_free:
                _run_locks[self.name] = connection.scalar(text("SELECT pg_backend_pid()"))
        try:
            yield bool(is_free)
        finally:
            if is_free:
                del _run_locks[self.name]
            # Closing alone would free it a moment later, which the next run of this process would notice.
            with suppress(OperationalError):
                connection.exec_driver_sql("SELECT pg_advisory_unlock_all()")
            connection.close()


def _migrate(connection: Connection) -> None:
    from alembic.command import upgrade
    from alembic.config import Config

    config = Config(attributes={"connection": connection})
    config.set_main_option("script_location", str(Path(__file__).parent / "migrations").replace("%", "%%"))
    upgrade(config, "head")
