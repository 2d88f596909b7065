"""Read the registry's aliases from MLflow's database, since importing MLflow would make `status` slow."""

import sqlite3
from contextlib import closing

from .workspace import Workspace


def registered_aliases(workspace: Workspace, name: str) -> dict[str, int]:
    database = workspace.root / "mlflow.db"
    if not database.is_file():
        return {}
    with closing(sqlite3.connect(f"{database.as_uri()}?mode=ro", uri=True)) as connection:
        return dict(connection.execute("SELECT alias, version FROM registered_model_aliases WHERE name = ?", (name,)))
