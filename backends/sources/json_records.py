"""JSON Lines, and JSON arrays of objects."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pyarrow as pa

from ...domain.errors import InputError
from ..limits import check_column_count
from .columns import check_distinct, clean_name, value_text
from .source import Numbered, Source


def parse_json(path: Path, text: str, first_line: int = 1) -> Any:
    try:
        return _DECODER.decode(text)
    except json.JSONDecodeError as error:
        raise InputError(
            f"{path}, line {first_line + error.lineno - 1} is not valid JSON at character {error.colno} ({error.msg}). "
            "Correct it. JSON Lines needs one whole object on each line and a name that ends in .jsonl."
        ) from None
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path}, from line {first_line}: the JSON cannot be used ({error}). Correct it.") from None


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    members = dict(pairs)
    if len(members) < len(pairs):
        raise ValueError("an object has the same key twice")
    return members


_DECODER = json.JSONDecoder(object_pairs_hook=_object)


def read_json_lines(path: Path, text: str) -> Source:
    lines = {number: line for number, line in enumerate(text.split("\n"), 1) if line.strip()}
    records = [parse_json(path, line.removeprefix("\ufeff"), number) for number, line in lines.items()]
    return from_objects(path, records, Numbered("line", list(lines)))


def from_objects(path: Path, records: Sequence[Any], places: Sequence[str]) -> Source:
    cells: dict[str, list[Any]] = {}
    for row, record in enumerate(records):
        if not isinstance(record, dict):
            raise InputError(f'{path}, {places[row]} is not an object. Write each record as {{"column": value}}.')
        names = [clean_name(key) for key in record]
        check_distinct(names, f"{path}, {places[row]}")
        for name, value in zip(names, record.values(), strict=True):
            if name not in cells:
                check_column_count(path, len(cells) + 1)
                cells[name] = [None] * len(records)
            cells[name][row] = value
    columns = {name: _column(path, name, values, places) for name, values in cells.items()}
    return Source(pa.table(columns), places, path.absolute().parent)


def _column(path: Path, name: str, values: list[Any], places: Sequence[str]) -> pa.Array:
    kinds = set(map(type, values)) - {type(None)}
    if kinds == {list, str}:  # one caption here, several there
        values = [[value] if isinstance(value, str) else value for value in values]
    try:
        if kinds & {list, dict}:
            return pa.array(values)
        if len(kinds) == 1 or kinds == {int, float}:
            try:
                return pa.array(values)
            except (OverflowError, pa.ArrowInvalid):
                pass  # whole numbers too long for the column's type keep their digits as text
        return pa.array([value_text(value) for value in values], pa.string())
    except UnicodeError:
        raise InputError(f"{path}: column {name!r} holds half of a \\u escape pair. Export the file again.") from None
    except (pa.ArrowException, OverflowError):
        first = type(next(value for value in values if value is not None))
        odd = next((row for row, value in enumerate(values) if value is not None and type(value) is not first), None)
        where = path if odd is None else f"{path}, {places[odd]}"
        raise InputError(f"{where}: column {name!r} mixes kinds of value. Give it one shape in every record.") from None
