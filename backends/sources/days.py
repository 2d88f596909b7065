"""Dates among the features. They are categories, so a day must have one spelling in every file."""

from contextlib import suppress

import pyarrow as pa

from ...domain.dates import DateOrder, parse_date
from ...domain.errors import InputError
from .columns import pc

_DAY = r"^(\d{4}[/.]\d\d?[/.]\d\d?|(\d\d?[-/.]\d\d?[-/.]|\d\d?[- ][A-Za-z]{3,9}[- ]|[A-Za-z]{3,9} \d\d?,? )\d{4})$"


def with_iso_days(text: pa.Array) -> pa.Array:
    """The order of day and month must be the only one that fits all of the column's dates."""
    spellings = text.filter(pc.match_substring_regex(text, _DAY)).unique().to_pylist()
    day_first, month_first = (_read(spellings, order) for order in DateOrder)
    fitting = [days for days in (day_first, month_first) if days.keys() == day_first.keys() | month_first.keys()]
    if not fitting or fitting[0] != fitting[-1]:
        raise InputError(
            "Its dates do not show whether the day or the month comes first. "
            "Write them as YYYY-MM-DD, or list the column in data.ignore."
        )
    days = fitting[0]
    return pa.array([days.get(cell, cell) for cell in text.to_pylist()], pa.string()) if days else text


def _read(spellings: list[str], order: DateOrder) -> dict[str, str]:
    days = {}
    for spelling in spellings:
        with suppress(InputError):
            days[spelling] = parse_date(spelling, order).isoformat()
    return days
