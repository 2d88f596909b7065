"""Requests, versions, events, receipts, facts, cache nodes and comparisons."""

from alembic import op
from sqlalchemy import Boolean, Column, Date, ForeignKey, Integer, String, Text

revision = "0001"
down_revision = None


def upgrade() -> None:
    op.create_table(
        "versions",
        Column("number", Integer, primary_key=True, autoincrement=False),
        Column("status", String(16), nullable=False),
        Column("record", Text, nullable=False),
    )
    op.create_table(
        "requests",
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
    )
    op.create_table(
        "events",
        Column("number", Integer, primary_key=True),
        Column("at", String(32), nullable=False),
        Column("request", Integer, ForeignKey("requests.number"), index=True),
        Column("version", Integer, ForeignKey("versions.number")),
        Column("what", String(32), nullable=False),
        Column("detail", Text, nullable=False),
    )
    op.create_table(
        "receipts",
        Column("number", Integer, primary_key=True, autoincrement=False),
        Column("request", Integer, ForeignKey("requests.number"), nullable=False, unique=True),
        Column("document", Text, nullable=False),
    )
    op.create_table("facts", Column("kind", String(32), primary_key=True), Column("value", Text, primary_key=True))
    op.create_table(
        "cache_nodes",
        Column("token", String(32), primary_key=True),
        Column("host", Text, nullable=False),
        Column("folder", Text, nullable=False),
        Column("is_gone", Boolean, nullable=False),
    )
    op.create_table("comparisons", Column("number", Integer, primary_key=True), Column("record", Text, nullable=False))
