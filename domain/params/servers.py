"""The servers that stand in for the workspace's embedded ones."""

import re
from dataclasses import dataclass

from .setting import Section, setting

STORES = ("ledger", "mlflow", "artifacts")
"""A workspace keeps each of these where `init` put it: embedded, or on a server."""

_PASSWORD = re.compile(r"://[^:/@]*:.*@|password=", re.IGNORECASE)
_POSTGRESQL, _WEB = ("postgresql",), ("http", "https")
_SCHEMES = {"ledger": _POSTGRESQL, "mlflow": _WEB + _POSTGRESQL, "artifacts": ("s3",), "data": ("s3",), "prefect": _WEB}


@dataclass(frozen=True)
class ServersParams(Section):
    ledger: str | None = setting(None, "postgresql://user@host/database. Given at init.")
    mlflow: str | None = setting(None, "An MLflow server's http(s) address, or a postgresql one. Given at init.")
    artifacts: str | None = setting(None, "s3://bucket/folder for MLflow's files. Given at init.")
    data: str | None = setting(None, "s3://bucket/folder, a DVC remote that each data version is pushed to.")
    prefect: str | None = setting(None, "A Prefect server's API, such as http://127.0.0.1:4200/api.")
    work_pool: str | None = setting(None, "The process work pool there that runs `serve`'s flows. null: serve itself.")

    def __post_init__(self) -> None:
        for name, schemes in _SCHEMES.items():
            if (address := getattr(self, name)) is None:
                continue
            # No message repeats the address, which may hold a password.
            if _PASSWORD.search(address):
                raise ValueError(
                    f"{name} holds a password, and params.yaml goes into git and MLflow. "
                    "Give it in the environment, such as PGPASSWORD"
                )
            if not address.startswith(tuple(f"{scheme}://" for scheme in schemes)):
                raise ValueError(f"{name} must be an address that starts with {':// or '.join(schemes)}://")
        if self.work_pool and not self.prefect:
            raise ValueError("work_pool needs servers.prefect, the server that has the pool")
