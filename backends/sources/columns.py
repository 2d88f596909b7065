"""Find a column, and read it as the kind of thing that it holds."""

import unicodedata
from collections.abc import Collection, Sequence
from datetime import datetime, time
from decimal import Decimal
from typing import Any, TypeAlias

import pyarrow as pa
import pyarrow.compute

from ...domain.errors import InputError

pc: Any = pyarrow.compute  # its functions are generated on import, out of a type checker's sight
Column: TypeAlias = "pa.Array | pa.ChunkedArray"

# From these sizes on, neighbouring whole numbers share one float.
_EXACT_BELOW = {16: 2**11, 32: 2**24, 64: 2**53}
# Programs round only long numbers. R writes 100000 as 1e+05, which loses nothing and counts as a near spelling.
_ROUNDED = r"^\d(([.,]\d+)?E\+\d\d|([.,]\d+[eE]\+?|[eE]\+)(1[1-9]|[2-9]\d))$"


def clean_name(name: str) -> str:
    return name.replace("\ufeff", "").strip()


def fold(name: str) -> str:
    return unicodedata.normalize("NFC", "".join(clean_name(name).split())).casefold()


def check_distinct(names: Sequence[str], where: str) -> None:
    first: dict[str, int] = {}
    for position, name in enumerate(names, 1):
        if name and first.setdefault(name, position) != position:
            raise InputError(f"{where}: columns {first[name]} and {position} are both named {name!r}. Rename one.")


def find_column(table: pa.Table, name: str) -> str | None:
    """The column called `name`, or else the only one that differs from it by case or spaces."""
    if name in table.column_names:
        return name
    matches = [column for column in table.column_names if fold(column) == fold(name)]
    if len(matches) > 1:
        raise InputError(f"The columns {' and '.join(map(repr, matches))} could each be {name!r}. Rename all but one.")
    return matches[0] if matches else None


def plain(column: Column) -> pa.Array:
    """One contiguous array with no dictionary encoding."""
    if pa.types.is_dictionary(column.type):
        column = column.cast(column.type.value_type)
    return column.combine_chunks() if isinstance(column, pa.ChunkedArray) else column


def is_text(kind: pa.DataType) -> bool:
    return kind in (pa.string(), pa.large_string(), pa.string_view())


def trimmed(text: Column) -> pa.Array:
    text = pc.utf8_trim_whitespace(text)
    return pc.if_else(pc.equal(text, ""), None, text)


def value_text(value: object) -> str | None:
    """One value as a CSV file would hold it."""
    if value is None or value != value:
        return None
    if isinstance(value, float | Decimal) and abs(value) < 1e38 and value == int(value):
        return str(int(value))
    if isinstance(value, datetime) and value.time() == time():
        return value.date().isoformat()
    return str(value)


def as_text(column: Column) -> pa.Array:
    """Ids or labels as text, the same whichever type the file stored them in."""
    values = plain(column)
    kind = values.type
    if pa.types.is_nested(kind):
        raise InputError(f"A column of ids or labels holds {kind}. Give each row a single number or text.")
    if pa.types.is_floating(kind):
        _check_unrounded(values)
        # Arrow's spelling is the shortest for the stored width: a float32 0.1 stays 0.1.
        values = values.cast(pa.string()).cast(pa.float64())
    if is_text(kind) or pa.types.is_integer(kind) or "binary" in str(kind):
        try:
            return trimmed(values.cast(pa.string()))
        except pa.ArrowInvalid:
            raise InputError("A column of ids or labels holds bytes that are not UTF-8. Store it as text.") from None
    try:
        return trimmed(pa.array([value_text(value) for value in values.to_pylist()], pa.string()))
    except (OverflowError, ValueError):
        raise InputError(f"A column of {kind} holds a value that is out of range. Correct it.") from None


def _check_unrounded(values: pa.Array) -> None:
    """A rounded id would merge two people, or miss the one who asks to be erased."""
    rounded = pc.greater_equal(pc.abs(values.cast(pa.float64())), float(_EXACT_BELOW[values.type.bit_width]))
    if (row := pc.index(rounded, True).as_py()) >= 0:
        raise InputError(
            f"A column of ids or labels holds floating-point numbers too large to be exact, first in record {row + 1}. "
            "Export it again as text or integers."
        )


def check_ids_whole(table: pa.Table, places: Sequence[str], file: str, ids: Collection[str | None]) -> None:
    """A spreadsheet saves a long number in a CSV file as it shows it, such as 1.23457E+15."""
    for name in (name for name in table.column_names if name in ids):
        if (row := pc.index(pc.match_substring_regex(table[name], _ROUNDED), True).as_py()) >= 0:
            raise InputError(
                f"{file}, {places[row]}: column {name!r} holds an id that a program has rounded to a form such as "
                "1.23457E+15. Format the column as Text and enter its values again."
            )


def composed(text: pa.Array) -> pa.Array:
    """The text with each accent joined to its letter, or a category saved on macOS would be another one."""
    if pc.all(pc.string_is_ascii(text)).as_py() is not False:
        return text
    return pa.array([cell and unicodedata.normalize("NFC", cell) for cell in text.to_pylist()], pa.string())


def as_captions(column: Column) -> pa.Array:
    """A list of captions for each row, empty where the row has none."""
    values = plain(column)
    rows = values.to_pylist() if pa.types.is_nested(values.type) else as_text(values).to_pylist()
    captions = []
    for number, row in enumerate(rows, 1):
        texts = [text for text in (row if isinstance(row, list) else [row]) if text is not None]
        if not all(isinstance(text, str) for text in texts):
            raise InputError(f"The captions of record {number} are not text. Give one text or a list of texts.")
        captions.append([text.strip() for text in texts if text.strip()])
    return pa.array(captions, pa.list_(pa.string()))
