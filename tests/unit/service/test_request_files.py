"""Request files as people save them, and ids that nearly match."""

import logging
import os
import sys
from datetime import date, datetime

import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from rescind.algorithms.federation.shards import Shards
from rescind.backends import limits
from rescind.backends.workspace import Workspace
from rescind.cli.app import app
from rescind.domain.errors import InputError
from rescind.domain.lifecycle import Transition
from rescind.domain.manifest import Ingestion
from rescind.domain.progress import progress
from rescind.service import lineage, requests
from rescind.service.inbox import read_inbox
from rescind.service.near_misses import hints
from rescind.service.request_files import import_requests, read_requests
from rescind.service.requests import DeletionRequest, file_requests
from rescind.service.status import status

SUBJECTS = ["Lovelace", "P007", "O'Brien", "Zoë Ann", "8222157", "Twin-x", "TWIN-X", "1.05"]
ROLES = ["id", "subject", "client", "label"]


@pytest.fixture
def workspace(tmp_path):
    workspace = Workspace(tmp_path / "workspace")
    workspace.create(commits=False)
    records = {"id": [f"r{row}" for row in range(8)], "subject": SUBJECTS, "split": ["train"] * 7 + ["test"]}
    records |= {"client": ["North"] * 7 + [None], "label": ["cat", "dog"] * 4}
    Shards.write(workspace.shards, pa.table(records), workspace.pseudonym, Ingestion(roles=ROLES))
    workspace.inbox.mkdir()
    return workspace


def workbook(path, *sheets):
    book = openpyxl.Workbook()
    for rows in sheets:
        sheet = book.create_sheet()
        for row in rows:
            sheet.append(row)
    book.save(path)
    os.utime(path, (datetime(2026, 3, 20, 12).timestamp(),) * 2)
    return path


def rescind(workspace, *arguments):
    app(["-C", str(workspace.root), *map(str, arguments)], standalone_mode=False)


@pytest.mark.parametrize(
    ("header", "days"),
    [
        ("received", ["2 Jan 2026", "14.03.2026"]),
        ("Received (dd/mm/yyyy)", ["02/01/2026", "14/3/26"]),
        ("received(MM/DD/YYYY)", ["1/2/2026 9:30 AM", "2026-03-14"]),
    ],
)
def test_dates_in_a_file(save, header, days):
    wishes = read_requests(save("r.csv", f"Leavers in 2026\n\nsubject;{header}\na;{days[0]}\nb;{days[1]}\n"))
    assert [wish.received for wish in wishes] == [date(2026, 1, 2), date(2026, 3, 14)]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("subject,received\na,04/03/2026\nb,02/01/2026\n", r"line 3: .*01-02 or 2026-02-01.*received \(DD/MM/YYYY\)"),
        ("subject,received,received (DD/MM/YYYY)\na,,\n", "Keep one"),
        ("client,north\nkind,value\nsubject,a\n", "line 1 stands above the header"),
        ("007\nsubject\nzed\n", "line 1 stands above the header"),
        ("subject\n" + "a\n" * 10_001, "10,001 requests; the limit is 10,000"),
    ],
    ids=range(5),
)
def test_a_file_that_could_be_misread_is_refused(save, text, message):
    with pytest.raises(InputError, match=message):
        read_requests(save("r.csv", text))


@pytest.mark.parametrize("name", ["r.csv", "r.jsonl", "r.parquet"])
def test_a_request_file_has_its_own_size_limit(save, name):
    os.truncate(path := save(name), limits.MAX_REQUEST_FILE_BYTES + 1)
    with pytest.raises(InputError, match="the limit is 8 MiB"):
        read_requests(path)


def test_a_workbook_in_the_inbox_is_filed_and_deleted(workspace):
    rows = [["Deletions"], [], ["Subject ", "Received"], [8222157, datetime(2026, 1, 2, 9)], ["P007"]]
    workbook(workspace.inbox / "march.xlsx", [], rows)
    filed = [(one.request.selector.key, one.request.received) for one in read_inbox(workspace)]
    assert filed == [
        (workspace.pseudonym("subject", "8222157"), date(2026, 1, 2)),
        (workspace.pseudonym("subject", "P007"), date(2026, 3, 20)),
    ]
    assert not list(workspace.inbox.rglob("*.xlsx"))


@pytest.mark.parametrize(
    ("sheets", "message"),
    [
        ([[["subject", "regime"], ["a", "ccpa"]], [["client"], ["North"]]], "more than one sheet"),
        (
            [[["subject", "received"], ["a", date(2026, 2, 1)], ["b", "14/01/2026"]]],
            "swapped the day and month in row 2",
        ),
        ([[["subject", "received"], ["a", 46095]]], "Format the cell as a date"),
        ([[["subject"], *[[f"{row:030000}"] for row in range(300)]]], "unpacked, takes 8.6 MiB"),
    ],
    ids=range(4),
)
def test_a_doubtful_workbook_files_nothing_and_is_kept(workspace, sheets, message):
    workbook(workspace.inbox / "r.xlsx", *sheets)
    assert read_inbox(workspace) == []
    [kept] = workspace.unreadable_requests.glob("*/r.xlsx")
    assert message in kept.with_name("r.xlsx.why.txt").read_text()


def test_a_file_waits_in_the_inbox_while_the_workspace_is_at_fault(workspace):
    workbook(workspace.inbox / "r.xlsx", [["subject"], ["a"]])
    away = workspace.shards.rename(workspace.root / "away")
    with pytest.raises(InputError, match="no data"):
        read_inbox(workspace)
    away.rename(workspace.shards)
    assert [one.request.id for one in read_inbox(workspace)] == ["R1"]


def test_a_thousand_requests_are_filed_once(workspace, save):
    path = save("r.csv", "subject\n" + "".join(f"p{number}\n" for number in range(1000)))
    assert [sum(one.is_new for one in import_requests(workspace, path)) for _ in range(2)] == [1000, 0]
    assert list(hints(workspace.ledger)) == ["R8"]
    with pytest.raises(InputError, match="File them in parts"):
        file_requests(workspace, [DeletionRequest("subject", "a", date.today())] * 10_001)


@pytest.mark.parametrize(
    ("kind", "typed", "hint"),
    [
        ("subject", "LOVELACE", "one differed only by letter case."),
        ("subject", "Love lace", "one differed only by spaces."),
        ("subject", "08222157", "one differed only by leading zeros."),
        ("subject", "p 7", "one differed only by letter case, spaces and leading zeros."),
        ("subject", "O’Brien", "one differed only by the form of apostrophes or dashes."),
        ("subject", "Ｐ００７", "one differed only by Unicode form."),
        ("subject", "Zoe Ann", "one differed only by accents."),
        ("subject", "\u200e8222157.0", "one differed only by invisible characters and a closing .0."),
        ("subject", "twin-x", "2 differed only by letter case."),
        ("record", "R7", "no stored record had that id, but one differed only by letter case."),
        ("client", "north", "no stored client had that id, but one differed only by letter case."),
        ("class", "Cat", "no stored class had that id, but one differed only by letter case."),
        *(("subject", typed, None) for typed in ("Zoe\u0308\u00a0Ann ", "Twin-x", "P070", "1.5", "Lovelac", "r7")),
    ],
)
def test_a_near_miss_is_pointed_out_and_never_matched(workspace, kind, typed, hint):
    [filed] = file_requests(workspace, [DeletionRequest(kind, typed, date.today())])
    assert filed.request.selector.key == workspace.pseudonym(kind, typed)
    assert filed.request.note.endswith(hint) if hint else filed.request.note is None


def test_a_hint_from_the_inbox_lasts_until_it_is_dealt_with_and_holds_no_id(workspace, caplog, monkeypatch):
    monkeypatch.setattr(progress, "propagate", True)
    workbook(workspace.inbox / "r.xlsx", [["subject"], ["LOVELACE"]])
    with caplog.at_level(logging.WARNING):
        read_inbox(workspace)
    requests.hold(workspace, "R1", "A claim")
    workspace.ledger.move([requests.release(workspace, "R1")], Transition.FIND_NOTHING)
    for told in (caplog.text, str(status(workspace)), str(lineage.request_lineage(workspace.ledger, "R1"))):
        assert "only by letter case" in told
        assert "lovelace" not in told.lower()
    assert b"lovelace" not in (workspace.private / "ledger.db").read_bytes().lower()
    requests.refuse(workspace, "R1")
    assert hints(workspace.ledger) == {}


@pytest.mark.parametrize("terminal", [False, True])
def test_only_a_terminal_is_shown_the_stored_id(workspace, save, capsys, monkeypatch, terminal):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: terminal)
    for command in (["add", "--subject", "lovelace"], ["import", save("r.csv", "subject\nLOVELACE\n")]):
        rescind(workspace, "request", *command)
        out, err = capsys.readouterr()
        assert "only by letter case" in err
        assert ("Lovelace" in out, "'Lovelace'" in err) == (False, terminal)


def test_a_damaged_shard_does_not_stop_a_request(workspace):
    (workspace.shards / "server.parquet").write_text("PAR1 cut short")
    assert file_requests(workspace, [DeletionRequest("subject", "lovelace", date.today())])[0].is_new


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("anke\nsubject\nyara\n", "line 1 stands above the header"),
        ("Anke Roth\nsubject\nYara Lee\n", "line 1 stands above the header"),
        (",client\n4410,North\n9923,North\n", "column 1 has values but no name"),
        ("subject\n4410; 9923\n", "several ids"),
        ('subject\n"a@example.org, b@example.org"\n', "several ids"),
        ("ticket,subject\nfor a@example.org,4410\n", "holds an address or the id"),
    ],
)
def test_a_file_with_a_cell_that_would_be_lost_files_nothing(save, text, message):
    with pytest.raises(InputError, match=message):
        read_requests(save("r.csv", text))


@pytest.mark.parametrize(
    ("second", "state"), [([["x3"]], "visible"), ([["Patient"], ["x3"]], "visible"), ([["subject"], ["x3"]], "hidden")]
)
def test_a_workbook_with_another_filled_sheet_is_kept_and_files_nothing(workspace, second, state):
    workbook(path := workspace.inbox / "r.xlsx", [["subject"], ["x1"], ["x2"]], second)
    book = openpyxl.load_workbook(path)
    book.worksheets[-1].sheet_state = state
    book.save(path)
    os.utime(path, (0, 1e9))
    assert read_inbox(workspace) == []
    assert "more than one sheet" in next(workspace.unreadable_requests.glob("*/r.xlsx.why.txt")).read_text()


def test_a_merged_date_holds_for_all_its_rows(tmp_path):
    book = openpyxl.Workbook()
    for row in (["subject", "received"], ["x1", datetime(2026, 2, 3)], ["x2"], ["x3"], ["x4"]):
        book.active.append(row)
    book.active.merge_cells("B2:B4")
    book.save(tmp_path / "r.xlsx")
    days = [wish.received for wish in read_requests(tmp_path / "r.xlsx", date(2026, 5, 6))]
    assert days == [date(2026, 2, 3)] * 3 + [date(2026, 5, 6)]


def test_tickets_are_kept_and_one_date_settles_the_order(workspace, save):
    path = save(
        "r.csv", "Ticket No,subject,received\nA-7,P007,21/04/2026\nA-8,Lovelace,03/04/2026\nA-9,P007,22/04/2026\n"
    )
    import_requests(workspace, path)
    rows = [(row["reference"], row["received"]) for row in lineage.request_rows(workspace.ledger)]
    assert rows == [("A-7, A-9", "2026-04-21"), ("A-8", "2026-04-03")]


def test_an_odd_file_stops_no_other_and_waiting_files_show_in_the_status(workspace):
    (workspace.inbox / "april").mkdir()
    (workspace.inbox / "april" / "r.csv").write_text("subject\nP007\n")
    (workspace.inbox / "link.csv").symlink_to("../nowhere.csv")
    far = pa.array([2**62], pa.timestamp("ms"))
    pq.write_table(pa.table({"subject": ["Lovelace"], "received": far}), workspace.inbox / "far.parquet")
    for path in workspace.inbox.rglob("*.*"):
        os.utime(path, (0, 1.7e9), follow_symlinks=False)
    assert "deadlines are running: 3." in status(workspace)["warnings"][0]
    assert [one.request.id for one in read_inbox(workspace)] == ["R1"]
    assert len(list(workspace.unreadable_requests.glob("*/*.why.txt"))) == 2
    assert "filed no request: 2" in status(workspace)["warnings"][0] and read_inbox(workspace) == []
