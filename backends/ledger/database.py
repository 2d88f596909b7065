"""Connect to the ledger's database, and bring its tables up to date."""

from pathlib import Path
from typing import Any

from sqlalchemy import URL, Connection, Engine, NullPool, create_engine, event, inspect, text

from ...domain.errors import InputError
from .tables import REVISION


def connect(path: Path) -> Engine:
    engine = create_engine(URL.create("sqlite", database=str(path)), poolclass=NullPool, connect_args={"timeout": 60})

    @event.listens_for(engine, "connect")
    def configure(connection: Any, _: object) -> None:
        connection.isolation_level = None
        connection.executescript("PRAGMA foreign_keys = ON; PRAGMA secure_delete = ON")

    @event.listens_for(engine, "begin")
    def begin(connection: Connection) -> None:
        # Takes the write lock at once, so that what a transaction has read still holds when it writes.
        connection.exec_driver_sql("BEGIN IMMEDIATE")

    with engine.begin() as connection:
        is_new = not inspect(connection).has_table("alembic_version")
        found = "" if is_new else connection.scalar(text("SELECT version_num FROM alembic_version"))
        if found > REVISION:
            raise InputError(f"The ledger {path} has format {found}. Upgrade Rescind to open it.")
        if found < REVISION:
            _upgrade(connection)
    return engine


def _upgrade(connection: Connection) -> None:
    from alembic.command import upgrade
    from alembic.config import Config

    config = Config(attributes={"connection": connection})
    config.set_main_option("script_location", str(Path(__file__).parent / "migrations").replace("%", "%%"))
    upgrade(config, "head")
