"""Excel workbooks. Cells come back as text, as they would from the same sheet saved as CSV."""

import re
import warnings
import zlib
from collections.abc import Collection, Iterator
from contextlib import ExitStack, closing, suppress
from functools import cache
from itertools import islice
from pathlib import Path
from typing import Any
from zipfile import BadZipFile, ZipFile

from ...domain.errors import InputError
from ..limits import check_size
from .columns import value_text
from .grid import HEAD_ROWS, Row, build_table, count_expected, filled, find_header, title_of
from .source import Source

_EXACT_BELOW = 10**15  # Excel keeps 15 digits of a number and makes the rest zeros
_FORMAT_TOKEN = r'"[^"]*"|\\.|[-0 /()+]'
_DAMAGE = (BadZipFile, zlib.error, EOFError, LookupError, ValueError, TypeError, SyntaxError, RuntimeError)


def read_excel(path: Path, expected: Collection[str], max_bytes: int) -> Source:
    from openpyxl import load_workbook

    try:
        with ZipFile(path) as package:
            check_size(f"{path}, unpacked,", sum(part.file_size for part in package.infolist()), max_bytes)
        with ExitStack() as stack, warnings.catch_warnings(action="ignore", category=UserWarning):
            formulas = stack.enter_context(closing(load_workbook(path, read_only=True)))
            book = stack.enter_context(closing(load_workbook(path, read_only=True, data_only=True)))
            sheet, head, unread = _choose_sheet(path, book, formulas, expected)
            position = find_header(head, expected)
            rows = islice(filled(_rows(path, sheet, formulas)), position, None)
            header = next(rows)
            rows = _filled_down(rows, _merged_columns(sheet))
            # A sheet does not store the empty cells at a row's end.
            padded = ((number, cells + [""] * (len(header[1]) - len(cells))) for number, cells in rows)
            table, places, is_numbered = build_table(header, padded, file=str(path), unit="row")
    except _DAMAGE:
        raise InputError(
            f"{path} is damaged, has a password or is not an Excel workbook. Save it again as .xlsx or as CSV."
        ) from None
    title = title_of(head[:position], "row")
    return Source(
        table, places, path.absolute().parent, True, title, unread_sheets=unread, row_numbers_dropped=is_numbered
    )


def _choose_sheet(path: Path, book: Any, formulas: Any, expected: Collection[str]) -> tuple[Any, list[Row], list[str]]:
    """The visible sheet with the most expected names, its first rows, and the titles of all others that are filled."""
    found = []
    for sheet in book.worksheets:
        if sheet.sheet_state == "visible" and (head := list(islice(filled(_rows(path, sheet, formulas)), HEAD_ROWS))):
            names = head[find_header(head, expected)][1]
            is_table = len(head) > 1 and sum(map(bool, names)) > 1
            found.append(((count_expected(names, expected), is_table), sheet, head))
    if not found:
        raise InputError(f"{path} is empty. Give a workbook with a header and at least one record.")
    top = max(fit for fit, _, _ in found)
    best = [(sheet, head) for fit, sheet, head in found if fit == top]
    if len(best) > 1:
        titles = ", ".join(repr(sheet.title) for sheet, _ in best)
        raise InputError(f"{path}: the sheets {titles} could each be the data. Keep one, and hide or delete the rest.")
    [(chosen, head)] = best
    others = [sheet for sheet in book.worksheets if sheet is not chosen]
    return (
        chosen,
        head,
        [sheet.title for sheet in others if any(cell.value is not None for row in _stored_rows(sheet) for cell in row)],
    )


def _rows(path: Path, sheet: Any, formulas: Any) -> Iterator[Row]:
    @cache
    def formula_cells() -> set[str]:
        rows = _stored_rows(formulas[sheet.title])
        return {cell.coordinate for cells in rows for cell in cells if cell.data_type == "f"}

    for number, cells in enumerate(_stored_rows(sheet), 1):
        for cell in cells:
            stored_without_value = cell.value is None and cell.data_type == "n" and hasattr(cell, "coordinate")
            if stored_without_value and cell.coordinate in formula_cells():
                raise InputError(
                    f"{path}, cell {cell.coordinate} holds a formula that was never calculated. "
                    "Open the workbook in a spreadsheet program and save it."
                )
        yield number, [_cell_text(path, cell) for cell in cells]


def _merged_columns(sheet: Any) -> list[tuple[int, int, int]]:
    """The column, first row and last row of each merged range. A read-only sheet does not offer them."""
    from openpyxl.utils import range_boundaries

    with sheet._get_source() as stored:
        found = re.findall(rb"<(?:\w+:)?mergeCell [^>]*ref=.([A-Z]+\d+:[A-Z]+\d+)", stored.read())
    corners: list[Any] = [range_boundaries(cells.decode()) for cells in found]
    return [(column - 1, first, last) for column, first, _, last in corners if last > first]


def _filled_down(rows: Iterator[Row], merged: list[tuple[int, int, int]]) -> Iterator[Row]:
    """A cell that is merged over several rows is stored in the first alone, and holds for them all."""
    starts: dict[int, list[tuple[int, int]]] = {}
    for column, first, last in merged:
        starts.setdefault(first, []).append((column, last))
    running: dict[int, tuple[str, int]] = {}
    for number, cells in rows:
        running = {column: held for column, held in running.items() if held[1] >= number}
        for column, (text, _) in running.items():
            cells += [""] * (column + 1 - len(cells))
            cells[column] = text
        running |= {column: (cells[column], last) for column, last in starts.get(number, ()) if column < len(cells)}
        yield number, cells


def _stored_rows(sheet: Any) -> Iterator[Any]:
    sheet.reset_dimensions()  # some programs state too small a size, and rows past it would be lost
    return sheet.iter_rows()


def _cell_text(path: Path, cell: Any) -> str:
    from openpyxl.utils.escape import unescape

    if isinstance(cell.value, str):
        return unescape(cell.value)
    text = value_text(cell.value) or ""
    if type(cell.value) in (int, float):
        if abs(cell.value) >= _EXACT_BELOW:
            raise InputError(
                f"{path}, cell {cell.coordinate} holds a number of over 15 digits, which Excel rounds. "
                "Format the column as Text and enter its values again."
            )
        with suppress(IndexError):  # some programs point at styles that they do not write
            return _as_shown(text, cell.number_format) if text.isdigit() else text
    return text


def _as_shown(digits: str, number_format: str) -> str:
    """The id that a format such as 00000, 000-00-0000 or "P"0000 shows. An amount's format changes nothing."""
    section = number_format.partition(";")[0]
    tokens = re.findall(_FORMAT_TOKEN, section)
    places = tokens.count("0")
    # Text after the digits is a unit.
    if "".join(tokens) != section or places < 2 or tokens[-1] != "0":
        return digits
    digits = digits.zfill(places)
    extra = len(digits) - places
    filling = iter([digits[: extra + 1], *digits[extra + 1 :]])
    return "".join(next(filling) if token == "0" else token.strip('"').removeprefix("\\") for token in tokens)
