"""Read what people changed in the registry. The embedded store is read directly, since importing MLflow is slow."""

import sqlite3
from contextlib import closing
from typing import Any

from ...domain.errors import RunFailed
from ..workspace import Workspace
from .foreign import COPY_SOURCE, ForeignVersion

_FOREIGN = """
SELECT v.name, v.version, v.run_id, t.value FROM model_versions v
LEFT JOIN model_version_tags t ON (t.name, t.version, t.key) = (v.name, v.version, 'rescind.token')
WHERE v.current_stage != 'Deleted_Internal'
AND IIF(v.name = ?1, t.value IS NULL OR INSTR(v.source, ?2) = 1, t.value NOTNULL)
ORDER BY v.name, v.version
"""


def registered_aliases(workspace: Workspace, name: str) -> dict[str, int]:
    if workspace.address_of("mlflow"):
        from .catalog import Catalog

        return Catalog(workspace, name).aliases()
    return dict(_rows(workspace, "SELECT alias, version FROM registered_model_aliases WHERE name = ?", name))


def foreign_versions(workspace: Workspace, name: str) -> list[ForeignVersion]:
    if workspace.address_of("mlflow"):
        from .catalog import Catalog

        return Catalog(workspace, name).foreign_versions()
    return [ForeignVersion(*row) for row in _rows(workspace, _FOREIGN, name, COPY_SOURCE)]


def _rows(workspace: Workspace, query: str, *values: str) -> list[Any]:
    if not (database := workspace.root / "mlflow.db").is_file():
        return []
    try:
        # Not read-only, which could not roll back the journal of a writer that was killed.
        with closing(sqlite3.connect(f"{database.as_uri()}?mode=rw", uri=True)) as connection:
            return connection.execute(query, values).fetchall()
    except sqlite3.Error as error:
        raise RunFailed(f"{database} cannot be read ({error}). Restore it from a backup.") from None
