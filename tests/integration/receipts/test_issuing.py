"""Every closed request gets one receipt, and what it says is true."""

import json
import shutil
from dataclasses import asdict, replace
from datetime import date

import pytest
from sqlalchemy import Engine, event

from rescind.backends.keys.signing import SigningKey
from rescind.domain.audits import ATTACKS
from rescind.domain.errors import InputError
from rescind.domain.gate import Verdict
from rescind.domain.lifecycle import Transition
from rescind.domain.requests import RequestKind, RequestState
from rescind.reports.receipt import summary
from rescind.service.receipts import check_ledger
from support.receipts import AUDIT, CERTIFIED, EMPIRICAL, EXACT, Books


def steps(receipt):
    every = [*receipt["earlier_steps"], receipt]
    return [(one["model"]["version"], one["method"], one["audit"]["covers_request"]) for one in every]


def deleted(receipt):
    return [one["version"] for one in receipt["purged"]["versions"]]


def test_a_receipt_holds_the_facts_of_its_erasure(books):
    request = books.file()
    books.erase("fedremoval", CERTIFIED)
    receipt, today = books.receipt(request), date.today().isoformat()
    assert receipt["request"]["pseudonym"] == books.workspace.pseudonym("subject", "ada")
    later = dict.fromkeys(["data_erased", "model_replaced", "closed"], today)
    assert receipt["dates"] == {"received": "2026-01-31", "due": "2026-02-28", **later}
    assert receipt["data"] == {"before": "data1", "after": "data2"}
    assert (receipt["model"]["digest"], receipt["model"]["parent_digest"]) == ("model2", "model1")
    assert receipt["guarantee"] == CERTIFIED.to_json()
    assert receipt["audit"]["results"]["findings"]["loss"]["after"]["attack"] == asdict(AUDIT.attack)
    assert receipt["audit"]["attacks_run"] == [ATTACKS["loss"].title]
    assert AUDIT.findings["loss"].after.exposed[0].record not in json.dumps(receipt)
    assert receipt["purged"] == {
        "batch_files": {"DVC cache": 3},
        "versions": [{"version": 1, "digest": "model1"}],
        "earlier_versions": 0,
    }
    assert (receipt["promoted_by"], steps(receipt)) == ("policy", [(2, "fedremoval", True)])
    for place in ("source file", "Backups", "exported", "pre-training"):
        assert any(place in text for text in receipt["not_reached"])


def test_each_kind_of_guarantee_gets_a_receipt_in_one_chain(three):
    findings = check_ledger(three.workspace)
    assert not findings.errors
    found = [(one.sequence, one.guarantee) for one in findings.receipts]
    assert found == [(1, "exact"), (2, "certified"), (3, "empirical")]


def test_an_erasure_before_any_model_claims_nothing_of_one(tmp_path):
    books = Books(tmp_path)
    request = books.file()
    books.purge()
    books.reconcile()
    receipt = books.receipt(request)
    assert receipt["guarantee"]["kind"] == "no_model"
    assert receipt["model"] is receipt["audit"] is receipt["promoted_by"] is receipt["dates"]["model_replaced"] is None
    assert "No model had been trained" in summary(receipt)
    assert not check_ledger(books.workspace).errors


def test_a_challenger_without_a_champion_is_not_taken_for_no_model(tmp_path):
    books = Books(tmp_path)
    books.train()
    request = books.file()
    challenger = books.erase("finetune", EMPIRICAL)
    assert not books.ledger.receipts()
    books.reject(challenger)
    books.reconcile()
    assert "every model that had seen the records is deleted" in summary(books.receipt(request))
    assert deleted(books.receipt(request)) == [1, 2]


def test_a_later_versions_audit_is_not_passed_off_as_this_requests(books):
    first = books.file("ada")
    books.erase("pga", EMPIRICAL, verdict=Verdict.INCONCLUSIVE)
    second = books.file("bo")
    books.promote(books.erase("finetune", EMPIRICAL, verdict=Verdict.INCONCLUSIVE), reason="automatic")
    early, late = books.receipt(first), books.receipt(second)
    assert steps(early) == [(2, "pga", True), (3, "finetune", False)]
    assert steps(late) == [(3, "finetune", True)]
    assert (early["data"]["after"], late["data"]["after"]) == ("data2", "data3")
    assert early["promoted_by"] == "reviewer"
    assert "reviewer's decision, although its gate's verdict was inconclusive" in summary(early)


def test_a_rebuild_after_the_purge_audited_none_of_the_records(books):
    request = books.file()
    books.reject(books.erase("finetune", EMPIRICAL))
    books.erase("retrain")
    receipt = books.receipt(request)
    assert (steps(receipt), deleted(receipt)) == ([(3, "retrain", False)], [1, 2])
    assert receipt["data"] == {"before": "data1", "after": "data2"}


def test_a_request_that_training_served_names_no_attack(books):
    request = books.file()
    books.erase("finetune", EMPIRICAL)
    books.train()
    books.reconcile()
    receipt = books.receipt(request)
    assert (steps(receipt), receipt["guarantee"]["kind"]) == ([(3, "train", False)], "exact")
    assert receipt["audit"]["attacks_run"] == []
    assert ATTACKS["loss"].title in receipt["audit"]["attacks_not_run"]


def test_a_request_that_was_unlearned_while_held_names_that_version(books):
    held = books.move(books.file("ada"), Transition.HOLD)
    books.file("bo")
    books.promote(books.erase("finetune", EMPIRICAL))
    books.move(held, Transition.RELEASE)
    books.erase("pga", EMPIRICAL)
    receipt = books.receipt(held)
    assert steps(receipt) == [(2, "finetune", True)]
    assert receipt["data"] == {"before": "data2", "after": "data3"}
    assert any(text.startswith("Version 3, which is kept") for text in receipt["not_reached"])


def test_a_certified_step_from_an_empirical_model_is_not_called_certified(books):
    books.file("ada")
    books.promote(books.erase("finetune", EMPIRICAL))
    request = books.file("bo")
    books.promote(books.erase("fedremoval", CERTIFIED.after(EMPIRICAL)))
    guarantee = books.receipt(request)["guarantee"]
    assert (guarantee["kind"], guarantee["step"]["kind"]) == ("empirical", "certified")
    assert "epsilon" not in guarantee
    findings = check_ledger(books.workspace)
    assert not findings.errors
    assert findings.receipts[-1].recomputed is None


def test_kept_state_and_a_lock_are_listed_as_not_reached(books):
    request = books.file()
    version = books.erase("ease", EMPIRICAL, kept_state=("old updates",))
    books.workspace.state_folder(version.token).mkdir()
    books.workspace.lock_file(version.token).touch()
    books.promote(version)
    kept = [text for text in books.receipt(request)["not_reached"] if text.startswith("Stored with version 2")]
    assert len(kept) == 2
    assert "old updates" in kept[0]
    assert "forget lock" in kept[1]


def test_a_measurement_that_json_cannot_hold_does_not_keep_a_request_open(books):
    request = books.file()
    books.erase("retrain", replace(EXACT, evidence={"a": float("inf"), "b": float("nan"), "c": 2**60, "d": 1e22}))
    guarantee = books.receipt(request)["guarantee"]
    assert [guarantee[name] for name in "abcd"] == ["Infinity", "NaN", str(2**60), 1e22]
    assert not check_ledger(books.workspace).errors


@pytest.mark.parametrize("state", [RequestState.UNMATCHED, RequestState.REFUSED, RequestState.HELD])
def test_only_a_closed_request_has_a_receipt(books, state):
    other, erased = books.move(books.file("ada"), Transition(state)), books.file("bo")
    books.erase()
    assert list(books.ledger.receipts()) == [erased]
    with pytest.raises(InputError, match=f"{other} is {state}, so it has no receipt"):
        books.receipt(other)


def test_no_name_note_or_reason_reaches_a_receipt(books):
    books.file("Lovelace", RequestKind.CLIENT)
    books.file("lovelace", RequestKind.CLASS, keyword=True)
    books.promote(books.erase("finetune", EMPIRICAL), reason="Lovelace asked twice")
    assert len(books.ledger.receipts()) == 2
    assert "lovelace" not in json.dumps(books.ledger.receipts()).lower()


def test_a_crash_closes_nothing_and_a_repeat_signs_nothing_twice(books, monkeypatch):
    books.file("ada")
    books.file("bo")
    signatures = ["0" * 128]
    with monkeypatch.context() as patched, pytest.raises(IndexError):
        patched.setattr(SigningKey, "sign", lambda *_: signatures.pop())
        books.erase()
    assert not books.ledger.requests(RequestState.CLOSED)
    assert not books.ledger.receipts()
    books.reconcile()
    issued = books.ledger.receipts()
    books.reconcile()
    assert books.ledger.receipts() == issued
    assert list(issued) == ["R1", "R2"]
    assert not check_ledger(books.workspace).errors


def test_a_larger_batch_takes_no_more_transactions(books):
    def transactions(size):
        with books.ledger.transaction():
            for number in range(size):
                books.file(f"{size}-{number}")
        books.register("retrain", EXACT)
        books.purge()
        commits = []
        event.listen(Engine, "commit", count := lambda _: commits.append(1))
        try:
            books.reconcile()
        finally:
            event.remove(Engine, "commit", count)
        return len(commits)

    assert transactions(1) == transactions(50)
    assert len(books.ledger.receipts()) == 51


@pytest.mark.parametrize("harm", ["missing", "damaged", "swapped"])
def test_a_lost_key_stops_the_closing_until_it_is_restored(three, tmp_path, harm):
    path = three.workspace.keys / "receipts.pem"
    assert path.stat().st_mode & 0o777 == 0o600
    shutil.move(path, tmp_path / "backup")
    if harm == "damaged":
        path.write_text("")
    elif harm == "swapped":
        SigningKey.create(path)
    request = three.file("di")
    with pytest.raises(InputError, match=r"The signing key .* Restore"):
        three.erase()
    assert path.exists() == (harm != "missing")
    assert three.ledger.request(request).state is RequestState.DATA_ERASED
    shutil.move(tmp_path / "backup", path)
    three.reconcile()
    assert three.receipt(request)["sequence"] == 4
    assert not check_ledger(three.workspace).errors
