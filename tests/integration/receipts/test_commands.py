"""The receipt commands inside a workspace."""

import json
import re
import sqlite3
from contextlib import closing
from dataclasses import replace

import pytest

from rescind.flows.erase import erase_flow
from rescind.flows.train import train_flow
from support.certified import CERTIFIED
from support.receipts import EXACT
from support.workspaces import files_holding, make_workspace, request, visits_frame


def alter(books, statement):
    with closing(sqlite3.connect(books.workspace.private / "ledger.db")) as connection, connection:
        assert connection.execute(statement).rowcount == 1


@pytest.mark.usefixtures("prefect")
def test_a_certified_erasure_leaves_a_receipt_that_checks_anywhere(rescind, tmp_path):
    frame = visits_frame().replace({"s3": "ada@example.org"})
    workspace = make_workspace(tmp_path, frame, CERTIFIED | {"gate.max_utility_drop": 1})
    trained = train_flow(str(workspace.root))
    erased, unmatched = request(workspace, "subject", "ada@example.org"), request(workspace, "subject", "nobody")
    version = erase_flow(str(workspace.root), "r2d").version
    inside, handed = ("-C", workspace.root, "receipt"), tmp_path / "handed"
    handed.mkdir()
    (handed / "receipt.json").write_text(rescind(*inside, "show", erased, "--json"))
    (handed / "key").write_text(rescind(*inside, "key"))
    (handed / "receipt.txt").write_text(rescind(*inside, "show", erased))
    rescind(*inside, "show", erased, "--html", handed / "receipt.html")

    receipt = json.loads((handed / "receipt.json").read_text())
    assert (receipt["method"], receipt["guarantee"]["kind"], receipt["request"]["records"]) == ("r2d", "certified", 2)
    assert receipt["model"]["digest"] == version.model_digest
    assert receipt["purged"]["versions"] == [{"version": 1, "digest": trained.model_digest}]
    assert receipt["data"] == {"before": trained.data_after, "after": version.data_after}
    assert receipt["audit"]["covers_request"]
    assert any("without noise" in text for text in receipt["not_reached"])
    assert not files_holding(handed, "ada@example.org", str(tmp_path))
    assert files_holding(workspace.root, "PRIVATE KEY") == {".rescind/keys/receipts.pem"}
    assert "nothing was erased" in rescind(*inside, "show", unmatched)

    found = json.loads(rescind("receipt", "check", handed / "receipt.json", "--key", handed / "key", "--json"))
    assert found["receipts"][0]["recomputed"]["sensitivity"] == pytest.approx(receipt["guarantee"]["sensitivity"])


def test_an_export_checks_with_the_workspaces_key(three, rescind, tmp_path):
    inside = ("-C", three.workspace.root, "receipt")
    (tmp_path / "chain.json").write_text(rescind(*inside, "export"))
    assert "3 receipts in an unbroken chain" in rescind(*inside, "check", tmp_path / "chain.json")
    assert "3 receipts in an unbroken chain" in rescind(*inside, "check")


@pytest.mark.parametrize(
    ("statement", "fault"),
    [
        ("DELETE FROM receipts WHERE number = 1", "starts at number 2"),
        ("DELETE FROM receipts WHERE number = 2", "number 2 is missing"),
        ("DELETE FROM receipts WHERE number = 3", "without a sound receipt in the ledger: R3"),
        ("UPDATE receipts SET document = replace(document, 'model3', 'model9') WHERE number = 2", "was changed"),
        ("UPDATE receipts SET document = '{' WHERE number = 3", "R3 is damaged"),
        ("UPDATE requests SET state = 'open' WHERE number = 2", "Not closed"),
    ],
)
def test_a_damaged_ledger_fails_its_check_and_is_not_exported(three, rescind, statement, fault):
    alter(three, statement)
    assert fault in rescind("-C", three.workspace.root, "receipt", "check", status=1)
    assert fault in rescind("-C", three.workspace.root, "receipt", "export", status=1)


def test_a_changed_or_lost_receipt_is_not_shown(three, rescind):
    alter(three, "UPDATE receipts SET document = replace(document, '\"empirical\"', '\"exact\"') WHERE number = 3")
    alter(three, "DELETE FROM receipts WHERE number = 1")
    assert "was changed" in rescind("-C", three.workspace.root, "receipt", "show", "R3", status=1)
    assert "is gone" in rescind("-C", three.workspace.root, "receipt", "show", "R1", status=1)


def test_without_the_signing_key_receipts_can_still_be_read_and_checked(three, rescind):
    inside = ("-C", three.workspace.root, "receipt")
    key = rescind(*inside, "key")
    (three.workspace.keys / "receipts.pem").unlink()
    assert "Restore it" in rescind(*inside, "key", status=2)
    assert "was not checked" in rescind(*inside, "show", "R1")
    assert "OK: 3 receipts" in rescind(*inside, "check", "--key", key)


def test_nothing_is_called_compliant_or_anonymous(three, rescind, tmp_path):
    inside = ("-C", three.workspace.root, "receipt")
    texts = [rescind(*inside, "check"), rescind(*inside, "export")]
    for request_id in ("R1", "R2", "R3"):
        texts.append(rescind(*inside, "show", request_id))
        rescind(*inside, "show", request_id, "--html", tmp_path / "page.html")
        texts.append((tmp_path / "page.html").read_text())
    assert not re.search("complian|anonym", "".join(texts), re.IGNORECASE)


def test_a_users_text_stays_text(books, rescind, tmp_path):
    text = "</pre><script>{{ 7*7 }}\x1b[2J"
    books.file()
    books.register(text, replace(EXACT, statement=text, evidence={text: [text]}), warnings=(text,))
    books.purge({f"DVC remote {text}": 1})
    books.reconcile()
    show = ("-C", books.workspace.root, "receipt", "show", "R1")
    assert "\x1b" not in rescind(*show)
    rescind(*show, "--html", tmp_path / "page.html")
    page = (tmp_path / "page.html").read_text()
    assert "&lt;script&gt;{{ 7*7 }}" in page
    assert not re.search('<script|src=|href=(?!"data:)|url\\(', page)
    assert "cannot be written" in rescind(*show, "--html", tmp_path, status=2)
