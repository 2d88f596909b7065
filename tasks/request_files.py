"""Read a table of requests."""

import hashlib
from datetime import date
from pathlib import Path

from ..backends.sources import as_text, find_column, read_source
from ..backends.workspace import Workspace
from ..domain.deadlines import Regime
from ..domain.errors import InputError, Refusal, suggest
from ..domain.goals import Goal
from ..domain.requests import RequestKind
from .requests import Filed, Wish, check_wish, file_requests, parse_date

_COLUMNS = ("kind", "value", "received", "regime", "goal", *RequestKind)
_FAULTS_SHOWN = 10
_IMPORTED = "imported"


def import_requests(workspace: Workspace, path: Path, arrived: date | None = None) -> list[Filed]:
    """A file that was imported before files nothing, even on another day or once its requests are closed."""
    wishes, ledger = read_wishes(path, arrived), workspace.ledger
    fingerprint = workspace.pseudonym(RequestKind.RECORD, hashlib.sha256(path.read_bytes()).hexdigest())
    with ledger.transaction():
        earlier = {
            request for request, event in ledger.request_events(_IMPORTED) if event.detail["file"] == fingerprint
        }
        latest = {request.selector: request for request in ledger.requests() if request.id in earlier}.values()
        # Whoever was refused may ask again in the same words.
        if latest and all(request.suppresses for request in latest):
            return [Filed(request, False) for request in latest]
        filed = file_requests(workspace, wishes)
        for one in {one.request.id: one for one in filed}.values():
            ledger.change_request(one.request, _IMPORTED, {"file": fingerprint})
    return filed


def read_wishes(path: Path, arrived: date | None = None) -> list[Wish]:
    """Rows have `kind` and `value`, or a column named after the kind. `arrived` is their default date."""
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
            wishes.append(_wish({name: cells[row] for name, cells in columns.items()}, arrived or date.today()))
        except InputError as fault:
            faults.append(f"{place}: {fault}")
    if faults:
        raise Refusal(f"No request was filed, because {len(faults)} in {path} cannot be read:", faults[:_FAULTS_SHOWN])
    return wishes


def _wish(cells: dict[str, str | None], arrived: date) -> Wish:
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
    received = parse_date(text) if (text := cells.get("received")) else arrived
    check_wish(wish := Wish(RequestKind(kind), value, received, Regime(regime), Goal(goal)))
    return wish
