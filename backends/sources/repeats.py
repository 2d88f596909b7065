"""Join the rows of a table that gives each caption a row of its own."""

from collections.abc import Collection

import pyarrow as pa

from ...domain.errors import InputError
from .columns import as_captions, is_text, trimmed
from .source import Source


def merge_repeated_captions(source: Source, *, key: str, captions: str, keep: Collection[str] = ()) -> Source:
    """One row for each value of `key`, in order of first appearance, with a list of its captions.

    A column that differs between an image's rows is dropped, or refused if it is among `keep`.
    Rows without a key are never merged.
    """
    table = source.table
    first_rows: dict[object, int] = {}
    leaders = [
        row if value is None else first_rows.setdefault(value, row) for row, value in enumerate(_comparable(table[key]))
    ]
    merged: dict[int, list[str]] = {}
    for leader, texts in zip(leaders, as_captions(table[captions]).to_pylist(), strict=True):
        merged.setdefault(leader, []).extend(texts)

    columns = {}
    for name in table.column_names:
        if name == captions:
            columns[name] = pa.array(list(merged.values()), pa.list_(pa.string()))
        elif len(merged) == len(table):
            columns[name] = table[name]
        elif name == key or (row := _first_difference(table[name], leaders)) is None:
            columns[name] = table[name].take(list(merged))
        elif name in keep:
            raise InputError(
                f"{source.places[leaders[row]]} and {source.places[row]} have the same {key!r} but differ in column "
                f"{name!r}. Give all rows of an image the same value there."
            )
    return Source(pa.table(columns), [source.places[row] for row in merged], source.folder, media=source.media)


def _first_difference(column: pa.ChunkedArray, leaders: list[int]) -> int | None:
    values = _comparable(column)
    return next((row for row, leader in enumerate(leaders) if values[row] != values[leader]), None)


def _comparable(column: pa.ChunkedArray) -> list[object]:
    values = trimmed(column.cast(pa.large_string())) if is_text(column.type) else column
    return [_hashable(value) for value in values.to_pylist()]


def _hashable(value: object) -> object:
    if isinstance(value, dict | list):
        parts = tuple(map(_hashable, value.values() if isinstance(value, dict) else value))
        return parts if any(part is not None for part in parts) else None
    return None if value != value else value  # NaN is a gap, and gaps agree
