"""mlflow.db, the workspace's own MLflow database."""

import sqlite3
from contextlib import closing, suppress
from importlib.metadata import version as installed_version
from pathlib import Path

from mlflow.store.db.utils import _get_latest_schema_revision, _initialize_tables
from sqlalchemy import URL, NullPool, create_engine

from ...domain.errors import RunFailed


def prepare_database(path: Path, *, has_models: bool) -> None:
    """Create the file whole or not at all, since MLflow cannot resume a creation that was interrupted."""
    if path.exists():
        if (revision := _revision(path)) == _get_latest_schema_revision():
            return
        if has_models or _has_runs(path):
            problem = f"has the schema {revision} of another MLflow" if revision else "is damaged"
            raise RunFailed(
                f"{path} {problem}, and the MLflow beside Rescind ({installed_version('mlflow')}) cannot use it. A "
                "newer MLflow changes the file as soon as it opens it. Move the file away, and the next run registers "
                "the models again from the ledger, without the old runs. After an upgrade of Rescind's own MLflow, "
                "run `mlflow db upgrade sqlite:///mlflow.db` in the workspace instead."
            )
    draft = path.with_name(f"{path.name}.partial")
    for leftover in (draft, Path(f"{draft}-journal"), Path(f"{path}-journal")):
        leftover.unlink(missing_ok=True)
    _initialize_tables(create_engine(URL.create("sqlite", database=str(draft)), poolclass=NullPool))
    draft.replace(path)


def _revision(path: Path) -> str | None:
    return _first(path, "SELECT version_num FROM alembic_version")


def _has_runs(path: Path) -> bool:
    return _first(path, "SELECT run_uuid FROM runs") is not None


def _first(path: Path, query: str) -> str | None:
    with suppress(sqlite3.DatabaseError), closing(sqlite3.connect(path, timeout=60)) as connection:
        return next((row[0] for row in connection.execute(query)), None)
    return None
