"""The HTTP API, with its worker."""

import gc
import hmac
import json
import re
from concurrent.futures import ThreadPoolExecutor
from datetime import date, datetime, timedelta

import httpx
import yaml
from prefect import get_client
from prefect.client.schemas.filters import ArtifactFilter, LogFilter
from prefect.client.schemas.sorting import FlowRunSort
from prefect.logging.handlers import APILogWorker

from rescind.algorithms.federation.site import Site
from rescind.backends import warm
from rescind.backends.keys.signing import PublicKey
from rescind.backends.ledger.service_records import Tickets
from rescind.backends.tracking.store import Store
from rescind.backends.workspace import Workspace
from rescind.domain.params.schedule import ScheduleParams
from rescind.domain.receipts.checks import check
from rescind.flows.erase import erase_flow
from rescind.flows.train import train_flow
from rescind.flows.verify import verify
from rescind.service.notifications import announce, announce_tickets
from rescind.service.tokens import revoke_token
from support.manual import CHECKOUT
from support.service import NAMES, completed, serving, set_params, until, until_idle
from support.webhooks import webhook
from support.workspaces import files_holding, make_workspace, request, states, visits_frame

AT_ONCE = {"schedule.immediately": True}
HERE = "/workspaces/a copy"


def filed(service, reference="case-a", **identifiers):
    reply = service.officer.post("/tickets", json={"reference": reference, **identifiers})
    assert reply.status_code == 201, reply.text
    return reply.json()


def test_a_ticket_goes_to_every_workspace_and_ends_with_signed_answers(workspace, tmp_path, monkeypatch):
    rows = visits_frame()
    other = make_workspace(tmp_path, rows[rows.subject != "s6"], {"registry.name": "second"} | AT_ONCE)
    train_flow(str(other.root))
    set_params(workspace, {"issuer.name": "The clinic"})
    with serving(workspace, other) as service:
        ticket = filed(service, subjects=["s5", "s6"], received=str(date.today() - timedelta(3)), regime="ccpa")
        assert (ticket["due"], len(ticket["requests"])) == (str(date.today() + timedelta(42)), 4)
        until(lambda: states(other) == ["closed", "unmatched"], service)
        assert service.reader.get("/tickets/T1").json()["state"] == "in_progress"
        assert service.officer.post(f"{HERE}/runs/erase").status_code == 202
        completed(service, ticket)
        until_idle(service)

        answers = service.reader.get("/tickets/T1/receipts").json()
        assert [one.get("finding") or one["guarantee"]["kind"] for one in answers] == ["exact"] * 3 + ["nothing_held"]
        for name, own in (("a copy", answers[:2]), ("workspace", answers[2:])):
            key = PublicKey(service.reader.get(f"/workspaces/{name}/key").json()["key"])
            assert check([("answer", one) for one in own], key).errors == []
        assert answers[0]["issuer"]["name"] == "The clinic"

        monkeypatch.setenv("RESCIND_WEBHOOK_SECRET", "shared")
        with webhook() as hook:
            announce(service.desk, other, hook.url, ScheduleParams(), datetime.now())
            for _ in range(2):
                announce_tickets(service.desk, hook.url)
    _, closed, _, done = hook.received
    assert (closed["model"], closed["requests"][0]["tickets"]) == ("second", ["T1"])
    assert (done["event"], done["ticket"]["reference"]) == ("ticket_completed", "case-a")
    headers, body = hook.raw[-1]
    message = f"rescind-webhook.{headers['Rescind-Timestamp']}.".encode() + body
    assert workspace.signing_key().public.verifies(headers["Rescind-Signature"], message)
    assert headers["Rescind-HMAC"] == hmac.new(b"shared", message, "sha256").hexdigest()


def test_filing_again_changes_nothing_even_at_the_same_time_or_after_a_crash(workspace, monkeypatch):
    body = {"reference": "case-a", "subjects": ["s5", 7001]}
    with serving(workspace) as service:
        with monkeypatch.context() as patch:
            patch.setattr(Tickets, "add", lambda *_: 1 / 0)
            assert service.officer.post("/tickets", json=body).status_code == 500
        with ThreadPoolExecutor(8) as callers:
            replies = list(callers.map(lambda _: service.officer.post("/tickets", json=body), range(8)))
        assert sorted(reply.status_code for reply in replies) == [200] * 7 + [201]
        assert {reply.json()["id"] for reply in replies} == {"T1"}
        assert service.officer.post("/tickets", json=body | {"subjects": ["7001.0", "s5"]}).json()["id"] == "T1"
        assert service.officer.post("/tickets", json=body | {"subjects": ["s9"]}).status_code == 409
        assert states(workspace) == ["open", "open"]


def test_holds_refusals_imports_searches_and_pages(workspace):
    with serving(workspace) as service:
        filed(service, subjects=["s5", "s6"])

        def state_after(path, reason="A claim about s5 is pending"):
            assert service.officer.post(path, json={"reason": reason}).is_success
            return service.reader.get("/tickets/T1").json()["state"]

        assert [state_after(f"/tickets/T1/{action}") for action in ("hold", "extend", "release")] == [
            "held",
            "held",
            "pending",
        ]
        assert service.officer.post("/tickets/T1/release").status_code == 409
        assert state_after(f"{HERE}/requests/R1/refuse") == "in_progress"
        service.officer.post(f"{HERE}/runs/erase")
        until(lambda: service.reader.get("/tickets/T1").json()["state"] == "refused", service)
        events = service.reader.get(f"{HERE}/requests/R1").json()["events"]
        assert {event["detail"]["who"] for event in events} == {NAMES["officer"]} and "s5" not in json.dumps(events)

        table = b"subject,ticket\nlovelace,case-b\nhopper,case-b\nnoether,\n"
        for is_new in (True, False):
            tickets = service.officer.post("/imports", content=table).json()["tickets"]
            assert [(one["id"], one["is_new"]) for one in tickets] == [("T2", is_new), ("T3", is_new)]
        refused = service.officer.post("/imports", content=b"kind,value\nplanet,curie\n")
        assert (refused.status_code, "line 2" in refused.text, "curie" in refused.text) == (422, True, False)
        for text, found in {"hopper": ["R4"], "case-b": ["R3", "R4"], "T3": ["R5"], "curie": []}.items():
            assert [row["id"] for row in service.officer.post("/search", json={"text": text}).json()["items"]] == found
        page = service.reader.get("/tickets", params={"limit": 2, "offset": 0}).json()
        assert ([one["id"] for one in page["items"]], page["total"], page["next"]) == (["T1", "T2"], 3, 2)
        until_idle(service)
    assert files_holding(workspace.root, "lovelace", "hopper", "noether", "curie") == set()


def test_only_a_reviewer_decides_under_their_own_name_and_on_what_they_saw(workspace):
    request(workspace, "client", "c1")
    erase_flow(str(workspace.root), "finetune")
    with serving(workspace) as service:
        assert [row["version"] for row in service.reader.get("/reviews").json()["items"]] == [2]
        decision = {"reason": "Accepted", "state": service.reader.get(f"{HERE}/versions/2").json()["state"]}
        for role, status in {"nobody": 401, "reader": 403, "officer": 403}.items():
            assert getattr(service, role).post(f"{HERE}/versions/2/promote", json=decision).status_code == status
        assert service.reviewer.post(f"{HERE}/versions/2/promote", json=decision | {"reason": None}).status_code == 409
        promoted = service.reviewer.post(f"{HERE}/versions/2/promote", json=decision).json()
        assert (promoted["status"], promoted["events"][-1]["detail"]["who"]) == ("champion", NAMES["reviewer"])
        stale = service.reviewer.post(f"{HERE}/versions/2/reject", json=decision)
        assert (stale.status_code, "since you looked" in stale.text) == (409, True)
        assert service.reviewer.post(f"{HERE}/runs/verify").status_code == 202
        assert until(lambda: service.reader.get(HERE).json()["last_verify"], service)["ok"]


def test_every_route_needs_a_token_and_every_change_a_role(workspace):
    values = {"id": "R1", "name": "a copy", "action": "hold", "run": "erase", "number": 1, "verb": "promote"}
    bodies = {
        "/tickets": {"reference": "x", "subjects": ["s1"]},
        "/search": {"text": "s1"},
        f"{HERE}/versions/1/promote": {"state": ""},
    }
    with serving(workspace) as service:
        paths = httpx.get(f"{service.url}/openapi.json", trust_env=False).json()["paths"]
        routes = [(method, path.removeprefix("/api/v1").format_map(values)) for path in paths for method in paths[path]]
        assert len(routes) > 20
        for method, path in routes:
            body = {"content": b"subject\ns1\n"} if path == "/imports" else {"json": bodies.get(path)}
            assert service.nobody.request(method, path, **body).status_code == 401, path
            assert (service.reader.request(method, path, **body).status_code == 403) == (method == "post"), path
        assert service.reviewer.post("/tickets", json=bodies["/tickets"]).status_code == 403
        revoke_token(Workspace(workspace.root).ledger, NAMES["reader"])
        assert service.reader.get("/me").status_code == 401
    assert (states(workspace), files_holding(workspace.root, *service.tokens.values())) == ([], set())


def test_limits_other_sites_and_a_proxys_header(workspace):
    settings = {"requests_per_minute": 25, "user_header": "X-User", "roles": {"checker": "reviewer"}}
    set_params(workspace, {"service": settings})
    with serving(workspace) as service:
        for body in (
            {"reference": "a", "subject": ["lovelace"]},
            {"reference": "a", "lovelace": []},
            {"reference": "a", "subjects": "lovelace"},
            {"reference": "a", "subjects": [{"id": "lovelace"}]},
            {"reference": "lovelace", "subjects": ["lovelace"]},
            {"reference": "a", "subjects": ["lovelace"], "regime": "lovelace"},
            {"reference": "a", "subjects": ["s1"], "received": "lovelace"},
            {"reference": "a"},
        ):
            reply = service.officer.post("/tickets", json=body)
            assert (reply.status_code, "lovelace" in reply.text) == (422, False), reply.text
        sound = {"reference": "a", "subjects": ["s1"]}
        for content in (bytes(2**21), iter([bytes(2**20)] * 2)):
            assert service.officer.post("/tickets", content=content).status_code == 413
        for headers, status in [
            ({"Origin": "http://other.example"}, 403),
            ({"Sec-Fetch-Site": "same-site"}, 403),
            ({"Host": "other.example"}, 421),
        ]:
            assert service.officer.post("/tickets", json=sound, headers=headers).status_code == status
        assert service.nobody.get("/me", headers={"X-User": "checker"}).json() == {
            "name": "checker",
            "roles": ["reviewer"],
        }
        assert service.nobody.get("/me", headers={"X-User": "stranger"}).status_code == 403
        elsewhere = httpx.HTTPTransport(local_address="127.0.0.2")
        with httpx.Client(transport=elsewhere, trust_env=False) as client:
            assert client.get(f"{service.url}/api/v1/me", headers={"X-User": "checker"}).status_code == 401
        assert 429 in {service.reader.get("/me").status_code for _ in range(52)}
    assert states(workspace) == []


def held_in_memory(subject):
    """Whether any table of ids that this process keeps has the person."""
    gc.collect()
    tables = [value[0] for _, values in warm._kept.values() for key, value in values.items() if key[0] == "ids"]
    return any(subject in ids for ids in tables)


def test_the_warm_worker_gives_a_fresh_workspaces_model_and_lets_go_of_the_rows(workspace, tmp_path):
    set_params(workspace, AT_ONCE)
    leavers, pseudonyms = ["s5", "s6", "s203", "s205", "s9"], {}
    with serving(workspace) as service:
        until_idle(service)
        assert held_in_memory("s5")
        for subject in leavers[:-1]:
            completed(service, filed(service, f"case-{len(pseudonyms)}", subjects=[subject]))
            pseudonyms[subject] = workspace.pseudonym("subject", subject)
        until_idle(service)
        # Another process erases too, with a ledger of its own.
        set_params(workspace, {"schedule.immediately": False})
        request(Workspace(workspace.root), "subject", "s9")
        with workspace.locked(10):
            erase_flow(str(workspace.root))
        until(lambda: not any(map(held_in_memory, leavers)), service)
        keys = [
            one._results["keys"]
            for one in gc.get_objects()
            if type(one) is Site and workspace.root in one.path.parents and "keys" in one._results
        ]
        assert not {key for table in keys for key in table["subject_pseudonym"].to_pylist()} & {*pseudonyms.values()}
        remembered = workspace.ledger.snapshot()
    assert remembered == Workspace(workspace.root).ledger.snapshot()
    rows = visits_frame()
    fresh = train_flow(str(make_workspace(tmp_path, rows[~rows.subject.isin(leavers)]).root))
    assert (remembered.champion.model_digest, any(verify(workspace.root).values())) == (fresh.model_digest, False)
    assert Store(workspace).client.get_model_version("rescind", "6").tags["rescind.honours"] == "R1-R5"


def test_prefect_tells_what_each_step_did_and_a_failed_gate_is_not_green(workspace):
    request(workspace, "client", "c1")
    erased = erase_flow(str(workspace.root), "finetune", {"methods.finetune.learning_rate": 40})
    assert erased.failed
    APILogWorker.drain_all()
    with get_client(sync_client=True) as client:
        (run,) = client.read_flow_runs(sort=FlowRunSort.START_TIME_DESC, limit=1)
        logs = " ".join(log.message for log in client.read_logs(LogFilter(flow_run_id={"any_": [run.id]})))
        (summary,) = client.read_artifacts(artifact_filter=ArtifactFilter(flow_run_id={"any_": [run.id]}))
    assert (run.name, run.state.is_failed(), run.state.name) == ("Erase R1", True, "GateFailed")
    assert all(
        text in logs
        for text in ("To erase: R1.", "Rewrote 2 of 5 shards", "verdict on finetune is fail", "Purged the data of R1")
    )
    assert "**Verdict:** fail" in summary.data


def test_the_example_connectors_calls_end_in_its_completed_value(workspace):
    connector = yaml.safe_load((CHECKOUT / "examples/fides/rescind.yml").read_text())["saas_config"]
    delete = connector["endpoints"][0]["requests"]["delete"]
    poll, values = delete["async_config"]["configuration"]["status_request"], {"email": "a@example.org"}

    def call(request):
        path, body = (
            re.sub(r"<(\w+)>", lambda name: values[name[1]], request.get(key, "")) for key in ("path", "body")
        )
        reply = service.officer.request(request["method"], service.url + path, json=json.loads(body or "null"))
        return reply.raise_for_status().json()

    set_params(workspace, AT_ONCE)
    with serving(workspace) as service:
        call(connector["test_request"])
        values["privacy_request_id"] = "pri_1"
        values["correlation_id"] = call(delete)[delete["correlation_id_path"]]
        assert until(lambda: call(poll)[poll["status_path"]] == poll["status_completed_value"], service)


def test_tokens_are_shown_once_and_listed_by_name(rescind, workspace):
    token = "-C", workspace.root, "token"
    made = json.loads(rescind(*token, "add", "desk", "--role", "officer", "--json"))
    assert (made["name"], made["role"], files_holding(workspace.root, made["token"])) == ("desk", "officer", set())
    rescind(*token, "add", "desk", "--role", "reviewer", status=2)
    rescind(*token, "revoke", "nobody", status=2)
    rescind(*token, "revoke", "desk")
    (listed,) = json.loads(rescind(*token, "list", "--json"))
    assert (listed["name"], bool(listed["revoked"]), made["token"] in str(listed)) == ("desk", True, False)
