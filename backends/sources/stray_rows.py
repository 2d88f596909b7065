"""Rows of a sheet that are not records. They are refused and not skipped, since one might be a record after all."""

import re
from collections.abc import Collection, Sequence

import pyarrow as pa

from ...domain.errors import InputError
from .columns import pc
from .decimals import GAP, NUMBER

_TOTAL = re.compile(r"(grand )?totals?:?|sum:?", re.IGNORECASE)
_NO_UNIT = re.compile(r"[-–—/]+|\[-?\]|\(-?\)")
_SAMPLED_ROWS = 1000


def check_rows(table: pa.Table, places: Sequence[str], file: str, ids: Collection[str | None]) -> None:
    if (row := _repeated_header(table)) >= 0:
        raise InputError(f"{file}, {places[row]} repeats the header. Delete it.")
    if column := _column_with_a_unit(table.slice(0, _SAMPLED_ROWS), ids):
        raise InputError(
            f"{file}, {places[0]} looks like a row of units, not a record: column {column!r} has numbers everywhere "
            "but there. Delete the row, or correct it."
        )
    last = [column[-1].as_py() for column in table.columns]
    if None in last and _TOTAL.fullmatch(next(filter(None, last), "")):
        raise InputError(f"{file}, {places[-1]} looks like a row of totals, not a record. Delete it.")


def _repeated_header(table: pa.Table) -> int:
    """A header is repeated where two exports were joined, each perhaps with its byte-order mark."""
    same = pc.equal(pc.utf8_ltrim(table.column(0), "\ufeff"), table.column_names[0])
    for name in table.column_names[1:]:
        if not pc.any(same).as_py():
            break
        same = pc.and_(same, pc.equal(table[name], name))
    return pc.index(same, True).as_py()


def _column_with_a_unit(head: pa.Table, ids: Collection[str | None]) -> str | None:
    first = {name: cell for name in head.column_names if (cell := head[name][0].as_py())}
    if any(_is_number(cell) for cell in first.values()):
        return None
    # A dash is a gap in a record, unless the row holds nothing else.
    only_dashes = all(map(_NO_UNIT.fullmatch, first.values()))
    for name, cell in first.items():
        if name not in ids and (only_dashes or not re.fullmatch(GAP, cell)):
            below = [cell for cell in head[name].slice(1).to_pylist() if cell and not re.fullmatch(GAP, cell)]
            if len(below) > 1 and all(map(_is_number, below)):
                return name
    return None


def _is_number(cell: str) -> bool:
    return bool(re.search(r"\d", cell) and re.fullmatch(NUMBER, cell))
