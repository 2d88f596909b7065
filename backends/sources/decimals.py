"""Numbers written with commas or in a typographer's or accountant's way, which would otherwise pass for categories."""

from collections.abc import Collection, Sequence

import pyarrow as pa

from ...domain.errors import InputError
from .columns import pc

_GROUP_SPACE = "[ '’\u00a0\u202f]"
_EXPONENT = r"([eE][-+]?\d+)?"
_DECIMAL_COMMA = rf"[-+]?(\d*|[1-9]\d{{0,2}}((\.|{_GROUP_SPACE})\d{{3}})+)(,\d+)?{_EXPONENT}"
_DECIMAL_POINT = rf"[-+]?(\d*|[1-9]\d{{0,2}}(,\d{{3}})+)(\.\d+)?{_EXPONENT}"
NUMBER = f"{_DECIMAL_COMMA}|{_DECIMAL_POINT}"
GAP = r"(?i:na|n/a|#n/a|#nv|nan|null|none|\?|-)"
_TYPOGRAPHIC = "[−–０-９]"
_OWED = r"^(?:\(([\d.,]+)\)|([\d.,]+)-)$"


def with_decimal_points(table: pa.Table, places: Sequence[str], file: str, kept: Collection[str | None]) -> pa.Table:
    """Respell each column of numbers that uses commas, as 1.5 for 1,5 and 1234.5 for 1,234.5."""
    table = pa.table(
        {name: table[name] if name in kept else _plainly_signed(table[name]) for name in table.column_names}
    )
    readings: dict[str, tuple[bool, bool]] = {}
    for name in table.column_names:
        if name in kept or not pc.any(pc.match_substring(table[name], ",")).as_py():
            continue
        if _all_match(table[name], NUMBER):
            readings[name] = (_all_match(table[name], _DECIMAL_COMMA), _all_match(table[name], _DECIMAL_POINT))
    # A file has one convention, so a column that shows it settles those that could be read both ways.
    shown = {reading for reading in readings.values() if reading[0] != reading[1]}
    if (True, False) in shown:
        _check_points(table.drop_columns([*readings, *filter(None, kept)]), places, file)
    for name, reading in readings.items():
        comma, point = next(iter(shown)) if all(reading) and len(shown) == 1 else reading
        column = table[name]
        if comma == point:
            row = pc.index(pc.match_substring(column, ","), True).as_py()
            problem = "may mark decimals or thousands" if comma else "clashes with how the column's other numbers look"
            raise InputError(
                f"{file}, {places[row]}: the comma in column {name!r} {problem}. "
                "Write the column's numbers with a decimal point and no thousands separator."
            )
        if comma:
            column = pc.replace_substring(pc.replace_substring_regex(column, rf"\.|{_GROUP_SPACE}", ""), ",", ".")
        else:
            column = pc.replace_substring(column, ",", "")
        table = table.set_column(table.column_names.index(name), name, column)
    return table


def _plainly_signed(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """-3.5 for −3.5, (3.5) and 3.5-, and ASCII for full-width digits, if that leaves the column all numbers."""
    if not _any_match(column, f"{_TYPOGRAPHIC}|{_OWED}"):
        return column
    plain = pc.replace_substring_regex(pc.utf8_normalize(column, "NFKC"), "[−–]", "-")
    if _any_match(plain, r"\d[.,]\d"):  # among whole numbers, (1) and 2- may be codes or grades
        plain = pc.replace_substring_regex(plain, _OWED, r"-\1\2")
    return plain if _all_match(plain, NUMBER) else column


def _check_points(table: pa.Table, places: Sequence[str], file: str) -> None:
    """Beside decimal commas, 12.500 may well be twelve and a half thousand."""
    for name in table.column_names:
        row = pc.index(pc.match_substring_regex(table[name], r"^[-+]?[1-9]\d{0,2}\.\d{3}$"), True).as_py()
        if row >= 0 and _all_match(table[name], _DECIMAL_COMMA):
            raise InputError(
                f"{file}, {places[row]}: the point in column {name!r} may mark thousands, as other columns have "
                "decimal commas. Write all numbers with one decimal mark and no thousands separator."
            )


def _any_match(column: pa.ChunkedArray, pattern: str) -> bool:
    return bool(pc.any(pc.match_substring_regex(column, pattern)).as_py())


def _all_match(column: pa.ChunkedArray, pattern: str) -> bool:
    return pc.all(pc.match_substring_regex(column, f"^({pattern}|{GAP})$")).as_py()
