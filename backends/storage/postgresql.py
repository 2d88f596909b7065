"""PostgreSQL addresses, as SQLAlchemy takes them."""

from ..extras import require_servers_extra


def driver_url(address: str) -> str:
    require_servers_extra("psycopg")
    return address.replace("postgresql://", "postgresql+psycopg://", 1)
