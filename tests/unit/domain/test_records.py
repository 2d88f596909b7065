"""The stored form of records, against lines that release 0.1.0 wrote."""

import json
import math
from pathlib import Path

import pytest

from rescind.domain.comparisons import Comparison
from rescind.domain.gate import Verdict
from rescind.domain.guarantees import GuaranteeKind
from rescind.domain.manifest import FILE_NAME, Manifest
from rescind.domain.versions import Status, Version

VERSION, COMPARISON, MANIFEST = (Path(__file__).parent / "released_records.jsonl").read_text().splitlines()


def written_again(record, line):
    """The line's own keys, in their order. A later release adds its keys after them."""
    written = record.to_json()
    return json.dumps(dict(list(written.items())[: len(json.loads(line))]))


def test_a_version_is_read_with_its_types_and_written_as_it_was():
    version = Version.from_json(json.loads(VERSION))
    assert (version.number, version.requests, version.attempts[1].reasons) == (2, ("R1",), ("r",))
    assert version.status is Status.CHALLENGER
    assert version.attempts[1].verdict is Verdict.FAIL
    assert version.guarantee.kind is GuaranteeKind.CERTIFIED
    assert version.guarantee.evidence["bounds"] == {"a": math.inf}
    assert written_again(version, VERSION) == VERSION


def test_a_comparison_keeps_figures_that_are_not_finite():
    comparison = Comparison.from_json(json.loads(COMPARISON))
    assert math.isnan(comparison.rows[1].forget)
    written = comparison.to_json()
    assert [(row.pop("withheld"), row.pop("by_client")) for row in written["rows"]] == [(None, {})] * len(
        comparison.rows
    )
    assert written.pop("audited") is None
    assert json.dumps(written) == COMPARISON


def test_a_manifest_is_written_as_it_was(tmp_path):
    (tmp_path / FILE_NAME).write_text(MANIFEST)
    Manifest.read(tmp_path).write(tmp_path)
    old, new = json.loads(MANIFEST), json.loads((tmp_path / FILE_NAME).read_text())
    assert new["clients"] == old["clients"]
    assert new["ingestion"].items() >= old["ingestion"].items()


@pytest.mark.parametrize("change", [{"from_a_later_release": 1}, {"status": "crowned"}, {"requests": "R1"}])
def test_what_would_be_misread_is_refused(change):
    with pytest.raises(ValueError, match=next(iter(change))):
        Version.from_json(json.loads(VERSION) | change)
