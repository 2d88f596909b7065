"""The inbox, due dates and the webhook, and `rescind serve` itself."""

import os
import signal
import time
from datetime import date, datetime, timedelta

import psutil
import pytest

from benchmarks.service.soak import soak
from rescind.backends.params_file import read_params
from rescind.domain.errors import InputError, RunFailed
from rescind.domain.lifecycle import Transition
from rescind.domain.params.schedule import ScheduleParams
from rescind.domain.requests import RUN_FAILED
from rescind.flows.serve import scheduled_erase_flow
from rescind.service import notifications as notices
from rescind.service.deadlines import urgent
from rescind.service.desk import Desk
from rescind.service.inbox import read_inbox
from rescind.service.requests import DeletionRequest, file_requests, hold, refuse
from rescind.service.status import status
from support.service import set_params
from support.webhooks import webhook
from support.workspaces import PROGRAMS, files_holding, interruptible, request, run, states, stored, visits_frame

DAY = 86_400


@pytest.fixture
def hook():
    with webhook() as server:
        yield server


def drop(workspace, name, text, seconds_ago=60):
    workspace.inbox.mkdir(exist_ok=True)
    (workspace.inbox / f"{name}.part").write_text(text)
    os.utime(workspace.inbox / f"{name}.part", (time.time() - seconds_ago,) * 2)
    (workspace.inbox / f"{name}.part").rename(workspace.inbox / name)


def due_in(workspace, days, subject):
    received = date.today() - timedelta(45 - days)
    return file_requests(workspace, [DeletionRequest("subject", subject, received, "ccpa")])[0].request.id


def test_the_inbox_files_each_request_once_and_keeps_no_identity(workspace):
    drop(workspace, "lovelace.csv", "kind,value\nsubject,lovelace\n", seconds_ago=3 * DAY)
    drop(workspace, "more.jsonl", '{"client": "c1"}\n{"subject": "hopper"}\n')
    drop(workspace, "being written.csv", "kind,value\nsubject,s", seconds_ago=0)
    drop(workspace, "bad.csv", "kind,value\nplanet,noether\n")
    assert [(one.request.id, one.is_new) for one in read_inbox(workspace)] == [("R1", True), ("R2", True), ("R3", True)]
    assert workspace.ledger.request("R1").received == date.today() - timedelta(3)
    assert files_holding(workspace.root, "lovelace", "hopper") == set()
    (workspace.inbox / "being written.csv").unlink()
    [kept], [why] = (list(workspace.unreadable_requests.glob(f"*/{name}")) for name in ("bad.csv", "*.why.txt"))
    assert "noether" in kept.read_text() and "line 2: The kind must be" in why.read_text()
    assert "filed no request: 1" in status(workspace)["warnings"][0]

    workspace.ledger.move([workspace.ledger.request("R1")], Transition.FIND_NOTHING)
    drop(workspace, "again.csv", "kind,value\nsubject,lovelace\n")
    assert [(one.request.id, one.is_new) for one in read_inbox(workspace)] == [("R1", False)]
    refuse(workspace, "R1")
    drop(workspace, "again.csv", "kind,value\nsubject,lovelace\n")
    assert [(one.request.id, one.is_new) for one in read_inbox(workspace)] == [("R4", True)]


def test_a_near_date_is_urgent_and_one_before_the_next_run_is_warned_of(workspace):
    for days, subject in [(-1, "s1"), (3, "s2"), (4, "s3"), (0, "s4")]:
        due_in(workspace, days, subject)
    hold(workspace, "R4")
    assert [one.id for one in urgent(workspace.ledger.requests(), ScheduleParams(), datetime.now())] == ["R1", "R2"]
    assert [row["id"] for row in status(workspace)["pending"]] == ["R1", "R4", "R2", "R3"]
    for days, ids in [(2, "R1"), (7, "R1-R3")]:
        day = date.today() + timedelta(days)
        set_params(workspace, {"schedule.cron": f"0 12 {day.day} {day.month} *"})
        assert f"after the due date of {ids}." in status(workspace)["warnings"][0]


@pytest.mark.parametrize("setting", [{"cron": "nightly"}, {"cron": "0 2 30 2 *"}, {"timezone": "Mars/Olympus"}])
def test_a_schedule_that_cannot_run_is_refused(template, setting):
    with pytest.raises(InputError, match=next(iter(setting))):
        read_params(template.params_file, {"schedule": setting})


def test_each_notice_arrives_once_even_if_the_webhook_was_down(workspace, hook):
    due_in(workspace, 1, "s1")
    for client in ("c0", "c1", "c2", "c3"):
        request(workspace, "client", client)
    with pytest.raises(InputError, match="no record to train on"):
        scheduled_erase_flow(str(workspace.root))
    assert "no record to train on" in workspace.ledger.request_events(RUN_FAILED)[0][1].detail["reason"]

    hook.status = 503
    with pytest.raises(RunFailed, match="503"):
        notices.announce(Desk([workspace]), workspace, hook.url, ScheduleParams(), datetime.now())
    hook.status = 200
    for _ in range(2):
        notices.announce(Desk([workspace]), workspace, hook.url, ScheduleParams(), datetime.now())
    assert [(body["event"], len(body["requests"])) for body in hook.received] == [
        ("promoted", 0),
        ("failed", 5),
        ("nearly_overdue", 1),
    ]
    assert (hook.received[0]["version"], hook.received[0]["digest"]) == (1, workspace.ledger.version(1).model_digest)


def test_serve_erases_an_urgent_request_from_the_inbox_and_leaves_no_process(workspace, hook):
    set_params(workspace, {"schedule.poll_seconds": 1})
    received = date.today() - timedelta(44)
    drop(workspace, "requests.csv", f"subject,received,regime\ns123,{received},ccpa\n")
    variables = {name: value for name, value in os.environ.items() if not name.startswith("PREFECT_")}
    command = [PROGRAMS / "rescind", "-C", workspace.root, "serve"]
    with interruptible(command, env=variables | {"RESCIND_WEBHOOK_URL": hook.url}) as process:
        try:
            give_up = time.monotonic() + 900
            while len(hook.received) < 4 and process.poll() is None and time.monotonic() < give_up:
                time.sleep(0.5)
            assert [body["event"] for body in hook.received] == ["promoted", "nearly_overdue", "promoted", "closed"]
            assert "already running" in run("rescind", "serve", cwd=workspace.root, status=1).stderr
            family = psutil.Process(process.pid).children(recursive=True)
            listeners = [one for member in family for one in member.net_connections() if one.status == "LISTEN"]
            assert {one.laddr.ip for one in listeners} == {"127.0.0.1"}
        finally:
            process.send_signal(signal.SIGINT)
    assert (process.returncode, psutil.wait_procs(family, timeout=30)[1]) == (0, [])
    assert (states(workspace), "s123" in set(stored(workspace).subject)) == (["closed"], False)
    assert files_holding(workspace.root, "'s123'", "s123,") == set()


@pytest.mark.slow
def test_tickets_complete_exactly_once_though_the_service_is_killed(tmp_path):
    rows = visits_frame()
    rows = rows.assign(patient_nbr=rows.pop("subject"))
    found = soak(tmp_path, rows, tickets=12, kills=1, settings={"data.columns.subject": "patient_nbr"})
    assert [count for name, count in found.items() if "tickets" in name or "answers" in name] == [12] * 4
    assert (found["requests"], found["equals a fresh workspace"]) == ({"closed": 10, "unmatched": 2}, True)
