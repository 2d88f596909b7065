"""A receipt in words leaves out nothing that would change how it is read."""

import json
from dataclasses import replace
from pathlib import Path

from rescind.domain.audits import Backdoor, CanaryBound, Rate, Relearning
from rescind.domain.gate import Verdict
from rescind.domain.guarantees import BACKBONE_CAVEAT
from rescind.reports.receipt import sections, summary
from rescind.reports.receipt_page import render_html
from support.receipts import AUDIT, EMPIRICAL


def test_every_check_of_a_thorough_audit_is_told(books):
    audit = replace(
        AUDIT,
        mia_u=AUDIT.findings["loss"].before,
        backdoor=Backdoor(Rate(0.9, 0.8, 0.95), Rate(0.25, 0.2, 0.3), 500),
        relearning=Relearning(0.1, (0.5, 0.1), 1, (0.9, 0.5, 0.3), None),
        canary=CanaryBound(0.75, None, 2.0, 80, 40, 36),
        removed_class_recall=0.125,
        not_run={"rmia": "The scores are not numbers."},
        failed=("rmia",),
    )
    request = books.file()
    books.erase(audit=audit.to_json())
    [rows] = [dict(one.rows) for one in sections(books.receipt(request)) if one.title == "Audit of version 2"]
    assert "36 of 40 guesses were right, so ε is at least 0.75" in rows["Canaries"]
    assert "1 for this version; more than 2 for a retrained model" in rows["Relearning"]
    assert "from 90.0% (80.0% to 95.0%) to 25.0%" in rows["Backdoor"]
    assert "12.5%" in rows["Removed class"]
    assert "AUC is 0.700" in rows["Two versions (MIA-U)"]
    assert "gave no result. The scores are not numbers." in rows["RMIA"]


def test_a_later_pass_does_not_hide_the_verdict_on_these_records(books):
    first = books.file("ada")
    books.erase("pga", EMPIRICAL, verdict=Verdict.INCONCLUSIVE)
    second = books.file("bo")
    books.promote(books.erase("finetune", EMPIRICAL))
    assert "its gate's verdict was inconclusive" in summary(books.receipt(first))
    assert "inconclusive" not in summary(books.receipt(second))


def test_unchanged_weights_are_not_said_to_remove_anything(books):
    request = books.file()
    books.promote(books.erase("unchanged", EMPIRICAL))
    assert "registered with its parent's weights unchanged" in summary(books.receipt(request))


def test_exact_is_not_said_of_a_pretrained_backbone(books):
    plain = books.file("ada")
    books.erase()
    on_backbone = books.file("bo")
    books.erase(params={"gate": {}, "model": {"backbone": "timm/resnet18.a1_in1k"}})
    assert BACKBONE_CAVEAT in summary(books.receipt(on_backbone))
    assert books.receipt(plain)["limits"] == []


def test_stored_receipts_of_the_first_format_are_shown():
    receipts = json.loads(Path(__file__).with_name("export-format-1.json").read_text())["receipts"]
    assert all(one["signature"] in render_html(one) for one in receipts)
