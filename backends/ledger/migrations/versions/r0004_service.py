"""The service's tickets and tokens."""

from alembic import op
from sqlalchemy import Boolean, Column, Integer, String, Text

revision = "0004"
down_revision = "0003"


def upgrade() -> None:
    op.create_table(
        "tickets",
        Column("number", Integer, primary_key=True),
        Column("reference", Text, nullable=False, unique=True),
        Column("fingerprint", String(64), nullable=False),
        Column("created", String(32), nullable=False),
        Column("filed_by", Text, nullable=False),
        Column("requests", Text, nullable=False),
        Column("is_announced", Boolean, nullable=False),
    )
    op.create_table(
        "tokens",
        Column("digest", String(64), primary_key=True),
        Column("name", Text, nullable=False),
        Column("role", String(16), nullable=False),
        Column("created", String(32), nullable=False),
        Column("revoked", String(32)),
    )
