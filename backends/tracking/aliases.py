"""Read the registry's aliases. The embedded store is read directly, since importing MLflow would make `status` slow."""

import sqlite3
from contextlib import closing

from ..workspace import Workspace


def registered_aliases(workspace: Workspace, name: str) -> dict[str, int]:
    if workspace.address_of("mlflow"):
        from .registry import Registry

        return Registry(workspace, name).aliases()
    database = workspace.root / "mlflow.db"
    if not database.is_file():
        return {}
    with closing(sqlite3.connect(f"{database.as_uri()}?mode=ro", uri=True)) as connection:
        return dict(connection.execute("SELECT alias, version FROM registered_model_aliases WHERE name = ?", (name,)))
