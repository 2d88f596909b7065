import sqlite3
from datetime import date, timedelta

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext

from rescind.backends.ledger import Ledger, tables
from rescind.backends.ledger.database import SqliteFile
from rescind.backends.workspace import Workspace
from rescind.domain.deadlines import Regime
from rescind.domain.errors import InputError
from rescind.domain.manifest import Ingestion, Manifest
from rescind.domain.requests import RequestKind
from rescind.service import requests
from rescind.service.request_files import read_requests
from rescind.service.requests import DeletionRequest, file_requests
from support.workspaces import files_holding, request, run, states

SUBJECT = RequestKind.SUBJECT


@pytest.fixture
def desk(tmp_path):
    """A workspace with a ledger and no data."""
    workspace = Workspace(tmp_path)
    workspace.create(commits=False)
    workspace.shards.mkdir(parents=True)
    Manifest([], Ingestion(roles=["label"])).write(workspace.shards)
    return workspace


def test_the_ledger_holds_pseudonyms_under_a_private_key(desk):
    for kind in ("subject", "record", "client"):
        request(desk, kind, "Zoë Example")
    requests.hold(desk, "r1", "A claim by ZOË EXAMPLE, case 12")
    assert desk.ledger.request("R1").note in [f"A claim by {one.shown}, case 12" for one in desk.ledger.requests()]
    assert files_holding(desk.root, "Example") == set()
    assert len({one.selector.key for one in desk.ledger.requests()}) == 3
    assert all(path.stat().st_mode & 0o077 == 0 for path in desk.keys.iterdir())


def test_the_same_person_is_filed_once_however_the_name_is_typed(desk):
    assert {request(desk, "subject", name) for name in ("Zoë A", " Zoë\u00a0A ", "Zoe\u0308  A")} == {"R1"}
    requests.refuse(desk, "R1")
    assert [request(desk, "subject", name) for name in ("Zoë A", "7", "007")] == ["R2", "R3", "R4"]


def test_a_repeat_can_only_bring_the_deadline_forward(desk):
    days = [date(2026, 3, day) for day in (10, 2, 20)]
    file_requests(desk, [DeletionRequest(SUBJECT, "a", day) for day in days])
    assert [(one.received, one.due) for one in desk.ledger.requests()] == [(days[1], date(2026, 4, 2))]


def test_a_bad_wish_files_none(desk):
    for bad in (
        DeletionRequest(SUBJECT, " ", date.today()),
        DeletionRequest(SUBJECT, "\udcff", date.today()),
        DeletionRequest(SUBJECT, "b", date.today() + timedelta(days=1)),
    ):
        with pytest.raises(InputError):
            file_requests(desk, [DeletionRequest(SUBJECT, "a", date.today()), bad])
    assert states(desk) == []


def test_an_extension_is_given_once_and_in_time(desk):
    recent, old = date.today() - timedelta(days=10), date.today() - timedelta(days=46)
    file_requests(
        desk, [DeletionRequest("subject", "a", recent, "ccpa"), DeletionRequest(SUBJECT, "b", old, Regime.CCPA)]
    )
    assert requests.extend(desk, "R1").due == recent + timedelta(days=90)
    for request_id, message in [("R1", "extended already"), ("R2", "was due on"), ("R3", "no request")]:
        with pytest.raises(InputError, match=message):
            requests.extend(desk, request_id)


def test_only_a_held_request_can_be_released(desk):
    with pytest.raises(InputError, match="R1 is open"):
        requests.release(desk, request(desk, "subject", "a"))


@pytest.mark.parametrize(
    "text",
    [
        "kind,value,received,regime\nsubject,007,2026-01-31,\nclient,NA,2026-02-01,ccpa\n",
        "\ufeffSubject;Client;Received;Regime\r\n007;;2026-01-31 09:30;GDPR\r\n;NA;2026/2/1;CCPA\r\n",
    ],
)
def test_a_request_file_is_read_in_either_layout(tmp_path, text):
    (tmp_path / "requests.csv").write_bytes(text.encode())
    expected = [
        DeletionRequest(SUBJECT, "007", date(2026, 1, 31)),
        DeletionRequest(RequestKind.CLIENT, "NA", date(2026, 2, 1), Regime.CCPA),
    ]
    assert read_requests(tmp_path / "requests.csv") == expected


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("subject,received\na,01/02/2026\n", "line 2: .*YYYY-MM-DD"),
        ("subject,date\na,2026-01-02\n", "unknown column 'date'"),
        ("patient,client,received\na,north,2026-01-02\n", "unknown column 'patient'"),
        ("subject,client\na,b\n", "exactly one"),
        ("kind,value\nperson,a\n", "kind must be"),
        ("a\nb\n", "needs a header"),
    ],
)
def test_a_doubtful_request_file_is_refused(tmp_path, text, message):
    (tmp_path / "requests.csv").write_text(text)
    with pytest.raises(InputError, match=message):
        read_requests(tmp_path / "requests.csv")


def test_the_migrations_give_the_tables_that_the_code_uses(tmp_path):
    (database := SqliteFile(tmp_path / "ledger.db")).create()
    with database.begin() as connection:
        context = MigrationContext.configure(connection)
        assert (context.get_current_revision(), compare_metadata(context, tables.metadata)) == (tables.REVISION, [])


def test_a_lost_or_newer_ledger_and_a_lost_key_are_never_replaced(desk):
    (desk.keys / "pseudonyms.key").unlink()
    with pytest.raises(InputError, match="Restore it"):
        request(desk, "subject", "a")
    with sqlite3.connect(desk.private / "ledger.db") as database:
        database.execute("UPDATE alembic_version SET version_num = '9999'")
    with pytest.raises(InputError, match="Upgrade Rescind"):
        Ledger.open(SqliteFile(desk.private / "ledger.db"))
    with pytest.raises(InputError, match="Restore it"):
        Ledger.open(SqliteFile(desk.private / "other.db"))


def test_the_light_commands_load_no_heavy_library(desk):
    pq.write_table(pa.table({"subject": ["A"]}), desk.shards / "server.parquet")
    script = "import sys; from rescind.cli.app import app\n"
    script += (
        "for line in ('request add --subject a', 'status', 'lineage R1'): app(line.split(), standalone_mode=False)\n"
    )
    script += "assert not {'torch', 'prefect', 'mlflow', 'pandas', 'alembic'} & set(sys.modules)"
    done = run("python", "-c", script, cwd=desk.root)
    assert "Filed R1" in done.stdout
    assert done.stderr.count("one differed only by letter case") == 2  # once when filed, and once in the status


def test_one_run_at_a_time_while_requests_can_still_be_filed(desk):
    with desk.locked():
        run("rescind", "request", "add", "--subject", "a", cwd=desk.root)
        assert "Another run" in run("rescind", "request", "hold", "R1", cwd=desk.root, status=1).stderr
