"""Read a table of requests."""

from datetime import date
from pathlib import Path

from ..backends.sources import as_text, find_column, read_source
from ..domain.deadlines import Regime
from ..domain.errors import InputError, Refusal, suggest
from ..domain.goals import Goal
from ..domain.requests import RequestKind
from .requests import Wish, check_wish, parse_date

_COLUMNS = ("kind", "value", "received", "regime", "goal", *RequestKind)
_FAULTS_SHOWN = 10


def read_wishes(path: Path) -> list[Wish]:
    """Rows have `kind` and `value`, or one of `subject`, `client`, `class` and `record`."""
    source = read_source(path, _COLUMNS, ids=_COLUMNS)
    found = {name: theirs for name in _COLUMNS if (theirs := find_column(source.table, name))}
    if not ({"kind", "value"} <= found.keys() or found.keys() & set(RequestKind)):
        raise InputError(f"{path} needs a header with the columns kind and value, or one of: {', '.join(RequestKind)}.")
    # Skipping a column `patient` beside `client` would erase the whole client; skipping `date` would delay a deadline.
    if unknown := [name for name in source.table.column_names if name not in found.values()]:
        raise InputError(
            f"{path} has the unknown column {unknown[0]!r}. Remove or rename it. {suggest(unknown[0], _COLUMNS)}"
        )
    columns = {name: as_text(source.table[theirs]).to_pylist() for name, theirs in found.items()}
    wishes, faults = [], []
    for row, place in enumerate(source.places):
        try:
            wishes.append(_wish({name: cells[row] for name, cells in columns.items()}))
        except InputError as fault:
            faults.append(f"{place}: {fault}")
    if faults:
        raise Refusal(f"No request was filed, because {len(faults)} in {path} cannot be read:", faults[:_FAULTS_SHOWN])
    return wishes


def _wish(cells: dict[str, str | None]) -> Wish:
    named = [(kind.value, value) for kind in RequestKind if (value := cells.get(kind))]
    if cells.get("kind") or cells.get("value"):
        named.append(((cells.get("kind") or "").lower(), cells.get("value") or ""))
    if len(named) != 1:
        raise InputError(f"A row must name exactly one {', '.join(RequestKind)}, and this one names {len(named)}.")
    (kind, value), regime = named[0], (cells.get("regime") or Regime.GDPR).lower()
    if kind not in list(RequestKind):
        raise InputError(f"The kind must be one of: {', '.join(RequestKind)}.")
    if regime not in list(Regime):
        raise InputError(f"The regime must be one of: {', '.join(Regime)}.")
    if (goal := (cells.get("goal") or Goal.MATCH_RETRAIN).lower()) not in list(Goal):
        raise InputError(f"The goal must be one of: {', '.join(Goal)}.")
    received = parse_date(text) if (text := cells.get("received")) else date.today()
    check_wish(wish := Wish(RequestKind(kind), value, received, Regime(regime), Goal(goal)))
    return wish
