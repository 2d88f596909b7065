"""A request can have the number of its ticket."""

from alembic import op
from sqlalchemy import Column, Text

revision = "0003"
down_revision = "0002"


def upgrade() -> None:
    op.add_column("requests", Column("reference", Text))
