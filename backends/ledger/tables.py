"""The ledger's tables as they stand at REVISION. A change here needs a migration."""

import json
from typing import Any

from sqlalchemy import (
    Boolean,
    Column,
    Date,
    Dialect,
    ForeignKey,
    Index,
    Integer,
    MetaData,
    String,
    Table,
    Text,
    TypeDecorator,
    text,
)

REVISION = "0004"

metadata = MetaData()
_IS_LIVE = text("status IN ('champion', 'challenger')")


class Json(TypeDecorator[Any]):
    """JSON kept as text, because PostgreSQL's own type refuses the infinity that a ruined model's loss can be."""

    impl, cache_ok = Text, True

    def process_bind_param(self, value: Any, dialect: Dialect) -> str:
        return json.dumps(value)

    def process_result_value(self, value: Any, dialect: Dialect) -> Any:
        return json.loads(value)


requests = Table(
    "requests",
    metadata,
    Column("number", Integer, primary_key=True),
    Column("kind", String(16), nullable=False),
    Column("key", Text, nullable=False),
    Column("keyword", Boolean, nullable=False),
    Column("shown", Text, nullable=False),
    Column("state", String(16), nullable=False),
    Column("regime", String(16), nullable=False),
    Column("received", Date, nullable=False),
    Column("due", Date, nullable=False),
    Column("extended", Boolean, nullable=False),
    Column("note", Text),
    Column("records", Integer),
    Column("model_version", Integer, ForeignKey("versions.number")),
    Column("data_erased_on", Date),
    Column("closed_on", Date),
    Column("goal", String(16), nullable=False),
    Column("reference", Text),
)

versions = Table(
    "versions",
    metadata,
    Column("number", Integer, primary_key=True, autoincrement=False),
    Column("status", String(16), nullable=False),
    Column("record", Json, nullable=False),
    Index("one_champion_one_challenger", "status", unique=True, sqlite_where=_IS_LIVE, postgresql_where=_IS_LIVE),
)

events = Table(
    "events",
    metadata,
    Column("number", Integer, primary_key=True),
    Column("at", String(32), nullable=False),
    Column("request", Integer, ForeignKey("requests.number"), index=True),
    Column("version", Integer, ForeignKey("versions.number")),
    Column("what", String(32), nullable=False),
    Column("detail", Json, nullable=False),
)

# The signed JSON of each closed request, by its number in the chain.
receipts = Table(
    "receipts",
    metadata,
    Column("number", Integer, primary_key=True, autoincrement=False),
    Column("request", Integer, ForeignKey("requests.number"), nullable=False, unique=True),
    Column("document", Text, nullable=False),
)

# What a purge must know, and a restored folder could have forgotten.
facts = Table("facts", metadata, Column("kind", String(32), primary_key=True), Column("value", Text, primary_key=True))

# Every folder on a Ray node that features were cached in, so that a purge misses none.
cache_nodes = Table(
    "cache_nodes",
    metadata,
    Column("token", String(32), primary_key=True),
    Column("host", Text, nullable=False),
    Column("folder", Text, nullable=False),
    Column("is_gone", Boolean, nullable=False),
)

comparisons = Table(
    "comparisons", metadata, Column("number", Integer, primary_key=True), Column("record", Json, nullable=False)
)

# A caller's case, which may have requests in several workspaces. It lies in the ledger of the first that is served.
tickets = Table(
    "tickets",
    metadata,
    Column("number", Integer, primary_key=True),
    Column("reference", Text, nullable=False, unique=True),
    Column("fingerprint", String(64), nullable=False),
    Column("created", String(32), nullable=False),
    Column("filed_by", Text, nullable=False),
    Column("requests", Json, nullable=False),
    Column("is_announced", Boolean, nullable=False),
)

tokens = Table(
    "tokens",
    metadata,
    Column("digest", String(64), primary_key=True),
    Column("name", Text, nullable=False),
    Column("role", String(16), nullable=False),
    Column("created", String(32), nullable=False),
    Column("revoked", String(32)),
)
