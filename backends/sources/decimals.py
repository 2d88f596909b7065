"""Numbers that are written with commas, groups or a typographer's signs, and would otherwise pass for categories.

Each cell is respelled by itself. Other rows only settle a cell that can be read in two ways, and fewer rows give it
the same reading or a refusal. So what is stored of one person does not depend on another, whom a request may erase.
"""

import re
import unicodedata
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass

import pyarrow as pa

from ...domain.errors import InputError
from .columns import pc

_SPACE = "[ '’\u00a0\u202f]"
_EXPONENT = r"([eE][-+]?\d+)?"
_GROUPED = {",": rf"(\.|{_SPACE})", ".": f"(,|{_SPACE})"}
_WRITTEN = {
    mark: rf"[-+]?(\d*|[1-9]\d{{0,2}}({groups}\d{{3}})+)({re.escape(mark)}\d+)?{_EXPONENT}"
    for mark, groups in _GROUPED.items()
}
NUMBER = "|".join(_WRITTEN.values())
GAP = r"(?i:na|n/a|#n/a|#nv|nan|null|none|\?|-)"
_UNITS = "[$€£¥₹%]"
AMOUNT = rf"^([-+]?)(?:{_UNITS} ?)?([-+]?\d+(?:\.\d+)?)(?: ?{_UNITS})?$"
_WITH_UNIT = re.compile(rf"(?P<sign>[-+]?)(?P<before>{_UNITS} ?)?(?P<number>.*?\d)(?P<after> ?{_UNITS})?")
_OWED = re.compile(r"\(([\d.,]*\d[.,]\d+)\)|([\d.,]*\d[.,]\d+)-")
_MAY_NEED_RESPELLING = rf"^[^a-df-zA-DF-Z]*(,|\d{_SPACE}\d|[−–０-９)]|\d-$|\.\d+\.)[^a-df-zA-DF-Z]*$"
_POINT_IN_DOUBT = rf"^[-+]?({_UNITS} ?)?[1-9]\d{{0,2}}\.\d{{3}}( ?{_UNITS})?$"
_SHOWS_POINT = r"^[-+]?\d*\.\d+([eE][-+]?\d+)?$"


@dataclass(frozen=True)
class _Column:
    name: str
    readings: dict[str, dict[str, str]]
    """For each cell that may need respelling, its plain spelling by each decimal mark that fits it."""
    marks: set[str]
    """The decimal marks that its cells show beyond doubt."""
    is_mostly_numbers: bool


def with_decimal_points(
    table: pa.Table, places: Sequence[str], file: str, kept: Collection[str | None], *, separator: str, mark: str | None
) -> pa.Table:
    """Respell 1,5 as 1.5 and 1,234.5 as 1234.5. `mark` is the file's decimal mark, if the user has named it."""
    columns = [_studied(name, table[name]) for name in table.column_names if name not in kept]
    shown = {found for column in columns if column.is_mostly_numbers for found in column.marks}
    anywhere = {found for column in columns for found in column.marks}
    for column in columns:
        respelled = {}
        for cell, readings in column.readings.items():
            if len(set(readings.values())) == 1:
                respelled[cell] = next(iter(readings.values()))
            elif chosen := mark or _settled(cell, column, shown, anywhere, separator):
                respelled[cell] = readings[chosen]
            elif column.is_mostly_numbers or anywhere:
                row, sign = pc.index(table[column.name], cell).as_py(), "comma" if "," in cell else "point"
                raise InputError(
                    f"{file}, {places[row]}: the {sign} in column {column.name!r} may mark decimals or thousands. "
                    "Write all numbers with one decimal mark and no thousands separator, or set data.decimal_mark."
                )
        if any(cell != plain for cell, plain in respelled.items()):
            cells = [respelled.get(cell, cell) for cell in table[column.name].to_pylist()]
            table = table.set_column(table.column_names.index(column.name), column.name, pa.array(cells, pa.string()))
    return table


def without_units(text: pa.Array) -> pa.Array:
    """1200 for $1200, and 45 for 45%."""
    if not pc.any(pc.match_substring_regex(text, _UNITS)).as_py():
        return text
    return pc.replace_substring_regex(text, AMOUNT, r"\1\2")


def _settled(cell: str, column: _Column, shown: set[str], anywhere: set[str], separator: str) -> str | None:
    """The decimal mark of a cell such as 1,200 or 1.200. `shown` are the marks in the file's columns of numbers."""
    if "," in cell:
        return next(iter(anywhere)) if len(anywhere) == 1 else None
    # Only in a file with semicolons can the point mark thousands, and only there does it need other rows to say not.
    if separator != ";":
        return None if "," in column.marks or ("," in shown and "." not in column.marks) else "."
    if "," in column.marks:
        return None if "." in anywhere else ","
    return "." if "." in column.marks or anywhere == {"."} else None


def _studied(name: str, column: pa.ChunkedArray) -> _Column:
    distinct = column.unique().drop_null()
    is_odd = pc.match_substring_regex(distinct, f"{_MAY_NEED_RESPELLING}|{_POINT_IN_DOUBT}")
    readings = {cell: found for cell in distinct.filter(is_odd).to_pylist() if (found := dict(_readings(cell)))}
    marks = {next(iter(found)) for found in readings.values() if len(found) == 1}
    if pc.any(pc.match_substring_regex(distinct.filter(pc.invert(is_odd)), _SHOWS_POINT)).as_py():
        marks.add(".")
    is_number = pc.match_substring_regex(distinct, f"^({NUMBER}|{GAP})$") if readings or marks else pa.array([False])
    return _Column(name, readings, marks, 2 * max(pc.sum(is_number).as_py(), len(readings)) > len(distinct))


def _readings(cell: str) -> Iterator[tuple[str, str]]:
    plain = re.sub("[−–]", "-", unicodedata.normalize("NFKC", cell))
    if owed := _OWED.fullmatch(plain):  # among whole numbers, (1) and 2- may be codes or grades
        plain = f"-{owed[1] or owed[2]}"
    if not (parts := _WITH_UNIT.fullmatch(plain)):
        return
    fitting = [mark for mark, written in _WRITTEN.items() if re.fullmatch(written, parts["number"])]
    # Dollars and pounds that stand in front are written with a decimal point.
    for mark in ["."] if "." in fitting and (parts["before"] or "").strip() in ("$", "£") else fitting:
        number = re.sub(_GROUPED[mark], "", parts["number"]).replace(mark, ".")
        yield mark, f"{parts['sign']}{parts['before'] or ''}{number}{parts['after'] or ''}"
