"""Run a suite, and word what failed. Messages name columns and rows, never values."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import pandas as pd

from ...domain.errors import CheckFailed

_ROWS_NAMED = 5


class _Expectations:
    """The library takes three seconds to load, and most commands validate nothing."""

    def __getattr__(self, name: str) -> Any:
        from great_expectations import expectations

        return getattr(expectations, name)


expect = _Expectations()


@dataclass(frozen=True)
class Check:
    expectation: Any
    message: str
    """What is wrong if it fails. `{rows}` stands for where."""


def holds(column: str, message: str) -> Check:
    """That a column of booleans is true throughout."""
    return Check(expect.ExpectColumnValuesToBeInSet(column=column, value_set=[True]), message)


def run_suite(name: str, frame: pd.DataFrame, checks: Sequence[Check], places: Sequence[str]) -> None:
    """Raises with every error."""
    import great_expectations as gx
    from great_expectations.data_context.types.base import ProgressBarsConfig

    context: Any = gx.get_context(mode="ephemeral")
    context.variables.progress_bars = ProgressBarsConfig(globally=False)
    for number, check in enumerate(checks):
        check.expectation.meta = {"check": number}
    suite = gx.ExpectationSuite(name, expectations=[check.expectation for check in checks])
    definition = (
        context.data_sources.add_pandas(name).add_dataframe_asset(name).add_batch_definition_whole_dataframe(name)
    )
    batch = definition.get_batch(batch_parameters={"dataframe": frame})
    report = batch.validate(suite, result_format={"result_format": "SUMMARY", "partial_unexpected_count": _ROWS_NAMED})
    results = {result.expectation_config.meta["check"]: result for result in report.results}
    errors = [
        check.message.replace("{rows}", _rows(results[number].result, places))
        for number, check in enumerate(checks)
        if not results[number].success
    ]
    if errors:
        raise CheckFailed(f"The {name} data failed validation, so nothing was changed:\n  - " + "\n  - ".join(errors))


def _rows(result: dict[str, Any], places: Sequence[str]) -> str:
    named = [places[int(row)] for row in result.get("partial_unexpected_index_list") or ()]
    more = (result.get("unexpected_count") or 0) - len(named)
    return ", ".join(named) + (f" and {more:,} more" if more > 0 else "")
