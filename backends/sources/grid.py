"""Turn rows of cells, from delimited text or a worksheet, into a table of text."""

import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import islice
from statistics import median_high

import numpy as np
import pyarrow as pa

from ...domain.errors import InputError
from ..limits import check_column_count
from .columns import check_distinct, clean_name, fold, pc, trimmed
from .source import Numbered

Row = tuple[int, list[str]]  # its number in the file, and its cells

HEAD_ROWS = 40  # the header is looked for among this many rows
_BATCH_ROWS = 2048


def filled(rows: Iterable[Row]) -> Iterator[Row]:
    return (row for row in rows if any(map(str.strip, row[1])))


def used_width(cells: Sequence[str]) -> int:
    return max((position for position, cell in enumerate(cells, 1) if cell.strip()), default=0)


def count_expected(cells: Sequence[str], expected: Collection[str]) -> int:
    return len({fold(cell) for cell in cells} & {fold(name) for name in expected})


def find_header(head: Sequence[Row], expected: Collection[str]) -> int:
    """The header's position among the first filled rows. What stands above it is a title."""
    widths = [used_width(cells) for _, cells in head]
    matches = [count_expected(cells, expected) for _, cells in head]
    best = matches.index(max(matches))
    # One match can be a value that happens to spell a column's name, so it must also be wider than what it skips.
    if matches[best] > 1 or (matches[best] and all(width < max(widths[best], 2) for width in widths[:best])):
        return best
    for position, (number, cells) in enumerate(head[:-1]):
        usual, width = median_high(widths[position + 1 :]), widths[position]
        next_number, next_cells = head[position + 1]
        set_apart = next_number > number + 1 or cells[0].rstrip().endswith(":") or cells[0].startswith("#")
        # Several cells right above a row with numbers are a header that lacks names, not a title.
        above_record = width > 1 and any(cell.strip().replace(".", "", 1).isdigit() for cell in next_cells)
        if not ((width < usual and set_apart) or (2 * width <= usual and not above_record)):
            return position
    return len(head) - 1


def title_of(rows: Iterable[Row], unit: str) -> list[tuple[str, list[str]]]:
    return [(f"{unit} {number}", [cell.strip() for cell in cells if cell.strip()]) for number, cells in rows]


def build_table(header: Row, rows: Iterator[Row], *, file: str, unit: str) -> tuple[pa.Table, Numbered, bool]:
    """The filled `rows` under `header`, with blank cells as nulls, and whether a column of row numbers was left out."""
    names = [clean_name(cell) for cell in header[1][: used_width(header[1])]]
    check_column_count(file, len(names))
    numeric = [name for name in names if re.fullmatch(r"[-+]?\d+([.,]\d+)?", name)]
    if len(set(numeric)) < len(numeric):
        raise InputError(f"{file} has no header: {unit} {header[0]} holds values. Add one that names the columns.")
    check_distinct(names, f"{file}, {unit} {header[0]}")
    width = len(names)
    numbers: list[int] = []
    chunks: list[list[pa.Array]] = [[] for _ in names]
    while batch := list(islice(rows, _BATCH_ROWS)):
        flat: list[str] = []
        for number, cells in batch:
            if len(cells) != width:
                if len(cells) < width or used_width(cells) > width:
                    raise InputError(
                        f"{file}, {unit} {number} has {max(used_width(cells), min(len(cells), width))} cells, but the "
                        f"header on {unit} {header[0]} names {width}. Give every row one cell for each name, "
                        "and put quotes around text that holds the separator."
                    )
                cells = cells[:width]
            numbers.append(number)
            flat += cells
        block, starts = pa.array(flat, pa.string()), np.arange(0, len(flat), width)
        for position, column in enumerate(chunks):
            column.append(block.take(starts + position))
    columns, is_numbered = {}, False
    for position, name in enumerate(names):
        column = trimmed(pa.chunked_array(chunks[position], pa.string()))
        if name:
            columns[name] = column
        elif position == 0 and column.null_count < len(column) and _is_row_index(column):
            is_numbered = True
        elif column.null_count < len(column):
            raise InputError(
                f"{file}, {unit} {header[0]}: column {position + 1} has values but no name. Name it or delete it."
            )
    return pa.table(columns), Numbered(unit, numbers), is_numbered


def _is_row_index(column: pa.ChunkedArray) -> bool:
    """pandas and R write their row numbers as a first column with no name."""
    return pc.all(pc.utf8_is_digit(column)).as_py() and pc.count_distinct(column).as_py() == len(column)
