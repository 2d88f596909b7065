"""The schema allows one champion and one challenger."""

from alembic import op
from sqlalchemy import text

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    is_live = text("status IN ('champion', 'challenger')")
    op.create_index(
        "one_champion_one_challenger",
        "versions",
        ["status"],
        unique=True,
        sqlite_where=is_live,
        postgresql_where=is_live,
    )
