"""Damaged files and odd surroundings give a plain error or none, and never stop erasures for good."""

import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest

from rescind.backends.tracking import embedded
from rescind.domain.errors import RunFailed
from rescind.flows.erase import erase_flow
from rescind.flows.ingest import ingest
from rescind.flows.train import train_flow
from rescind.flows.verify import verify
from rescind.service.status import status
from support.workspaces import make_workspace, request, states, visits_frame


def damage(path):
    content = bytearray(path.read_bytes())
    path.unlink()
    path.write_bytes(content[: len(content) // 3] if path.suffix != ".db" else content[::-1])


def erases(workspace):
    request(workspace, "subject", "s1")
    erase_flow(str(workspace.root))
    return states(workspace) == ["closed"] and not any(verify(workspace.root).values())


@pytest.mark.parametrize("name", ["ledger.db", "workspace.json"])
def test_a_damaged_ledger_or_description_is_named(workspace, rescind, name):
    damage(workspace.private / name)
    for command in ("status", "verify"):
        assert name in rescind("-C", workspace.root, command, status=2 if name.endswith("json") else 1)


@pytest.mark.parametrize(
    "pattern",
    [
        "data/shards/server.parquet",
        "data/shards/manifest.json",
        ".rescind/versions/*/model/weights.safetensors",
        "mlflow.db",
    ],
)
def test_verify_names_a_damaged_file_and_runs_its_other_checks(workspace, pattern):
    damage(path := next(workspace.root.glob(pattern)))
    found = verify(workspace.root)
    assert any(str(path) in error for errors in found.values() for error in errors)
    assert (found["receipts"], found["inbox"]) == ([], [])


def test_damage_that_leaves_a_shard_s_keys_readable_is_found(workspace):
    content = bytearray((path := workspace.shards / "server.parquet").read_bytes())
    content[40] ^= 1
    path.unlink()
    path.write_bytes(content)
    assert str(path) in verify(workspace.root)["shards"][0]


def test_the_journal_of_a_killed_writer_is_rolled_back(workspace):
    script = (
        "import os, sqlite3, sys; database = sqlite3.connect(sys.argv[1]); database.execute('PRAGMA cache_size = 1')\n"
        "database.execute('DELETE FROM registered_model_aliases')\n"
        "database.execute('UPDATE params SET value = zeroblob(9000)')\n"
        "os._exit(1)"
    )
    subprocess.run([sys.executable, "-c", script, workspace.root / "mlflow.db"], check=False)
    assert (workspace.root / "mlflow.db-journal").exists()
    assert status(workspace)["warnings"] == []


@pytest.mark.usefixtures("prefect")
def test_an_interrupted_creation_of_mlflow_s_database_is_made_good(tmp_path, monkeypatch):
    def interrupted(engine):
        with engine.begin() as connection:
            connection.exec_driver_sql("CREATE TABLE experiments (half TEXT)")
        raise KeyboardInterrupt

    database = (workspace := make_workspace(tmp_path)).root / "mlflow.db"
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(embedded, "_initialize_tables", interrupted)
        embedded.prepare_database(database, has_models=False)
    assert not database.exists()
    # The first release left the half-made file under its real name.
    shutil.copyfile(f"{database}.partial", database)
    train_flow(str(workspace.root))
    assert erases(workspace)


def test_a_database_that_a_newer_mlflow_has_migrated_has_a_remedy_that_works(workspace):
    with closing(sqlite3.connect(database := workspace.root / "mlflow.db")) as connection, connection:
        connection.execute("UPDATE alembic_version SET version_num = 'ffffffffffff'")
    with pytest.raises(RunFailed, match=r"of another MLflow.*Move the file away"):
        erases(workspace)
    database.rename(workspace.root.parent / "newer.db")
    assert erases(workspace)


@pytest.mark.usefixtures("prefect")
@pytest.mark.parametrize("name", ["My%20Documents", "50% of #1?"])
def test_a_workspace_works_under_a_path_with_signs_that_a_url_would_read(tmp_path, name):
    (tmp_path / name).mkdir()
    train_flow(str((workspace := make_workspace(tmp_path / name)).root))
    assert erases(workspace) and list(tmp_path.iterdir()) == [tmp_path / name]
    assert len(list(workspace.root.glob("mlruns/*/artifacts/rescind-model/data"))) == 1


@pytest.mark.usefixtures("prefect")
def test_verify_is_clean_after_an_ordinary_train_and_ingest(tmp_path):
    frame = visits_frame(700)
    train_flow(str((workspace := make_workspace(tmp_path, frame[:600], {"model.head": "softmax"})).root))
    frame[600:].to_csv(tmp_path / "more.csv", index=False)
    ingest(workspace.root, tmp_path / "more.csv")
    assert not any(verify(workspace.root).values())
