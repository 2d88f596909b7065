"""A receipt as one self-contained page: plain words for the person first, and then the technical part."""

import hashlib
import json
from base64 import b64encode
from dataclasses import replace
from datetime import date
from functools import cache
from pathlib import Path
from typing import Any

from ..domain.goals import Goal
from ..domain.receipts.checks import Findings
from ..domain.receipts.compose import NEVER_REACHED
from ..domain.receipts.documents import Document, parse
from ..domain.receipts.pages import PAGE_MARK, Page
from ..domain.receipts.statements import is_statement
from .receipt import deleted_records, sections, summary, title
from .templates import render

_WHOSE = {
    "subject": "about you",
    "record": "that the request named",
    "client": "from the site that the request named",
    "class": "of the kind that the request named",
}
_FOR_THE_MODEL = {
    "exact": "It was replaced by the model that we would have had if these records had never been used.",
    "certified": "It was replaced by one for which there is a mathematical proof that it can hardly be told from a "
    "model that never used these records.",
    "empirical": "It was changed to remove what it had learned from these records. "
    "There is no proof that nothing remains.",
}
_TESTS = {
    "pass": "Our tests found no trace of them beyond the limit that we allow.",
    "inconclusive": "Our tests could not show whether that worked, and a reviewer accepted the model all the same.",
    "fail": "Our tests found fault with the first attempt, and the model in use was built on it.",
}
_UNTESTED = "No test of these particular records was possible."
_IN_PLAIN_WORDS = dict(
    zip(
        NEVER_REACHED,
        (
            "The original records, wherever they were first collected or exported from.",
            "Backups and other copies of this system.",
            "Copies of earlier models that are in use elsewhere, and the results that they gave.",
            "Anything that a model from another maker had already learned, if ours builds on one.",
            "Our log of this request. It keeps dates, counts, notes and test results, "
            "with a code in place of a person's identity.",
        ),
        strict=True,
    )
)


def render_html(receipt: Document) -> str:
    # In one spelling of its numbers, so that the page can be drawn again from its own JSON.
    receipt = parse(json.dumps(receipt))
    signed = json.dumps(receipt, indent=2)
    return render(
        "receipt.html",
        title=title(receipt),
        mark=(PAGE_MARK, _code_digest()),
        issuer={"name": None, "contact": None} | receipt.get("issuer", {}),
        plain=_of_a_statement(receipt) if is_statement(receipt) else _of_a_receipt(receipt),
        summary=summary(receipt),
        sections=sections(receipt),
        signed=signed,
        download=f"data:application/json;base64,{b64encode(signed.encode()).decode()}",
        request=receipt["request"]["id"],
    )


def with_page_checked(findings: Findings, source: str, html: str, receipt: Document) -> Findings:
    """The signature covers only the JSON, so the page must also be the one that this JSON gives."""
    if (page := Page(html)).made_by != _code_digest():
        note = f"The words of {source}, which another version of Rescind drew. Its signed JSON says: {summary(receipt)}"
        return replace(findings, not_checked=[*findings.not_checked, note])
    if page.content == Page(render_html(receipt)).content:
        return findings
    error = f"{source}: its signed JSON holds, but the page around it has been changed."
    return replace(findings, chain_errors=[*findings.chain_errors, error])


def _of_a_receipt(receipt: Document) -> dict[str, Any]:
    request, dates = receipt["request"], receipt["dates"]
    count, first = deleted_records(receipt), [*receipt["earlier_steps"], receipt][0]
    deleted = (
        f"On {_day(dates['data_erased'])} we deleted {count:,} record{'s' * (count != 1)} {_WHOSE[request['kind']]}"
    )
    headline = "Your data has been deleted" if request["kind"] == "subject" else "The data has been deleted"
    return {
        "headline": "The data has been taken out of the model" if count < request["records"] else headline,
        "What was deleted": [
            f"{deleted} from the data that our model learns from. We received the request on {_day(dates['received'])}."
        ],
        "What that means for the model": _for_the_model(receipt, first)
        if receipt["model"]
        else [receipt["guarantee"]["statement"]],
        "limits": receipt.get("limits", []),
        "not_reached": [_IN_PLAIN_WORDS.get(text, text) for text in receipt["not_reached"]],
    }


def _for_the_model(receipt: Document, first: Document) -> list[str]:
    kind, audit = receipt["guarantee"]["kind"], first["audit"]
    texts = [_FOR_THE_MODEL[kind]]
    if kind != "exact" and first.get("goal") == Goal.SUPPRESS:
        texts = ["It was changed so that it fails on records like these. What it had learned from them may remain."]
    elif kind == "empirical":
        texts.append(_TESTS[audit["verdict"]] if audit["covers_request"] else _UNTESTED)
    day = receipt["dates"]["model_replaced"]
    return [
        f"{' '.join(texts)} The new model took over on {_day(day)}, "
        "and we deleted the stored versions that had used the records."
    ]


def _of_a_statement(statement: Document) -> dict[str, Any]:
    dates = statement["dates"]
    found = (
        f"On {_day(dates['searched'])} we searched the data that our model learns from, "
        "and found no record under the identifier in the request."
    )
    return {
        "headline": "We found no data to delete",
        "What we found": [f"{found} We received the request on {_day(dates['received'])}."],
        "limits": [],
        "not_reached": statement["limits"],
    }


def _day(iso: str) -> str:
    return f"{(day := date.fromisoformat(iso)).day} {day:%B %Y}"


@cache
def _code_digest() -> str:
    here = Path(__file__).parent
    files = [*here.glob("*.py"), here / "receipt.html", here.parent / "domain" / "audits.py"]
    return hashlib.sha256(b"".join(path.read_bytes() for path in sorted(files))).hexdigest()[:16]
