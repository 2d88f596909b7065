"""CSV and its relatives."""

import csv
import re
from collections.abc import Collection, Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Any

from ...domain.errors import InputError
from .grid import HEAD_ROWS, Row, build_table, count_expected, filled, find_header, title_of, used_width
from .source import Source

_SEPARATORS = ",;\t|"
_QUOTED = re.compile(r'\s*"[^"]*(""[^"]*)*"\s*')
_SEPARATOR_LINE = re.compile(r'"?sep=([^"\n])"?[,;\t ]*(?=\n)', re.IGNORECASE)


def read_delimited(path: Path, text: str, expected: Collection[str]) -> Source:
    separators = "\t" + _SEPARATORS if path.suffix.lower() == ".tsv" else _SEPARATORS
    if declared := _SEPARATOR_LINE.match(text):
        separators, text = declared[1], text[declared.end() :]
    heads = {separator: _head(path, text, separator) for separator in separators}
    separator = max(separators, key=lambda separator: _fit(heads[separator], expected))
    rows = _rows(path, text, separator, quoting=_quoting(text, separator))
    position = find_header(heads[separator], expected) if heads[separator] else 0
    header = next(islice(rows, position, None), None)
    if header is None or not re.search(r'[^\s,;|"]', text):
        raise InputError(f"{path} has only empty cells. Give a file with a header and at least one record.")
    table, places, is_numbered = build_table(header, rows, file=str(path), unit="line")
    title = title_of(heads[separator][:position], "line")
    return Source(table, places, path.absolute().parent, True, title, separator, row_numbers_dropped=is_numbered)


def _quoting(text: str, separator: str) -> Any:
    """Tab-separated files often have no quoting. One quote that opens a sentence would then swallow whole records."""
    if separator != "\t" or '"' not in text:
        return csv.QUOTE_MINIMAL
    lines = [line.split("\t") for line in text.split("\n") if line.strip()]
    is_regular = len({len(cells) for cells in lines}) == 1 and len(lines[0]) > 1
    opened = (cell for cells in lines for cell in cells if cell.lstrip().startswith('"'))
    return csv.QUOTE_NONE if is_regular and not all(map(_QUOTED.fullmatch, opened)) else csv.QUOTE_MINIMAL


def _rows(
    path: Path, text: str, separator: str, *, strict: bool = True, quoting: Any = csv.QUOTE_MINIMAL
) -> Iterator[Row]:
    """The filled rows, each numbered by the line that it starts on."""

    def numbered() -> Iterator[Row]:
        lines = (match[0] for match in re.finditer(r".*\n|.+", text))
        reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=strict, quoting=quoting)
        line = 1
        try:
            for cells in reader:
                yield line, cells
                line = reader.line_num + 1
        except csv.Error as error:
            raise InputError(
                f"{path}, line {line} cannot be split into cells ({error}). Close each quote at the end of its cell, "
                f'write a quote inside a cell as "", and keep cells under {csv.field_size_limit():,} characters.'
            ) from None

    return filled(numbered())


def _head(path: Path, text: str, separator: str) -> list[Row]:
    head: list[Row] = []
    with suppress(InputError):  # a real error comes up again when the file is read with the right separator
        head.extend(islice(_rows(path, text, separator, strict=False), HEAD_ROWS))
    return head


def _fit(head: list[Row], expected: Collection[str]) -> tuple[int, ...]:
    """How much the rows look like a table. The separator with the best fit is the file's."""
    if not head:
        return ()
    position = find_header(head, expected)
    line, names = head[position]
    width = used_width(names)
    regular = sum(used_width(cells) <= width <= len(cells) for _, cells in head[position:]) if width > 1 else 0
    return count_expected(names, expected), regular, -line, width
