import runpy
from pathlib import Path

import pytest

from rescind.backends.workspace import Workspace
from rescind.service.lineage import request_lineage, version_lineage
from support.federations import real_data

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.mark.slow
def test_three_erasures_on_diabetes130_match_fresh_workspaces(tmp_path):
    data = real_data("diabetes130.parquet")
    rows = list(runpy.run_path(EXAMPLES / "diabetes130.py")["erasures"](data, tmp_path))
    assert [row["gap after"] < 1e-6 < 1e-4 < row["gap before"] for row in rows] == [True] * 3
    assert rows[1]["clients contacted"] == 0

    ledger = Workspace.open(tmp_path / "erased").ledger
    for number, count in [(2, 100), (3, 1), (4, 100)]:
        version = version_lineage(ledger, number)
        assert (len(version["requests"]), version["parent"]) == (count, number - 1)
        for request in version["requests"]:
            assert [one["version"] for one in request_lineage(ledger, request)["versions"]] == [number]


@pytest.mark.slow
def test_a_regression_on_parkinsons_knows_its_patients_and_forgets_one_exactly(tmp_path):
    found = runpy.run_path(EXAMPLES / "numbers_and_text.py")["parkinsons"](
        real_data("parkinsons.parquet").parent, tmp_path
    )
    assert (found["method"], found["gap after"]) == ("exact", 0)
    assert found["gap before"] > 1 and found["test metrics"]["r2"] > 0.9
