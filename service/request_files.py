"""Read a table of requests."""

import hashlib
import re
from collections.abc import Sequence
from contextlib import suppress
from datetime import date
from pathlib import Path

from ..backends.limits import MAX_REQUEST_FILE_BYTES, check_request_count
from ..backends.sources import Notation, Source, as_text, find_column, read_source
from ..backends.workspace import Workspace
from ..domain.dates import AmbiguousDate, DateOrder, has_year_last, parse_date
from ..domain.deadlines import Regime
from ..domain.errors import InputError, Refusal, suggest
from ..domain.goals import Goal
from ..domain.requests import RequestKind
from .requests import DeletionRequest, Filed, check_request, file_requests

_DATE_COLUMNS = {"received": None, **{f"received ({order})": order for order in DateOrder}}
_REFERENCE_COLUMNS = (
    "reference",
    "ref",
    *(f"{word}{end}" for word in ("ticket", "case") for end in ("", "id", "_id", "no", "number", "_number", "#")),
)
_USUAL_COLUMNS = ("kind", "value", "regime", "goal", "reference", *_DATE_COLUMNS, *RequestKind)
_COLUMNS = (*_USUAL_COLUMNS, *_REFERENCE_COLUMNS)
_SEVERAL_IDS = re.compile(r"(?s).*\n.*|[^\s;,]*[\d@][^\s;,]*((\s*;\s*|,\s+)[^\s;,]*[\d@][^\s;,]*)+|\S+@\S+[\s,]+\S+@.*")
_ERRORS_SHOWN = 10
_IMPORTED = "imported"


def import_requests(
    workspace: Workspace, path: Path, arrived: date | None = None, encoding: str | None = None
) -> list[Filed]:
    """A file that was imported before files nothing, even on another day or once its requests are closed."""
    asked, ledger = read_requests(path, arrived, encoding), workspace.ledger
    fingerprint = file_fingerprint(workspace, path)
    with ledger.transaction():
        earlier = {
            request for request, event in ledger.request_events(_IMPORTED) if event.detail["file"] == fingerprint
        }
        latest = {request.selector: request for request in ledger.requests() if request.id in earlier}.values()
        # Whoever was refused may ask again in the same words.
        if latest and all(request.blocks_training for request in latest):
            return [Filed(request, False) for request in latest]
        filed = file_requests(workspace, asked)
        distinct = {entry.request.id: entry.request for entry in filed}
        ledger.annotate(list(distinct.values()), _IMPORTED, {"file": fingerprint})
    return filed


def file_fingerprint(workspace: Workspace, path: Path) -> str:
    return workspace.pseudonym(RequestKind.RECORD, hashlib.sha256(path.read_bytes()).hexdigest())


def read_requests(path: Path, arrived: date | None = None, encoding: str | None = None) -> list[DeletionRequest]:
    """Rows have `kind` and `value`, or a column named after the kind. `arrived` is their default date."""
    notation = Notation(encoding, option="`rescind request import --encoding`")
    source = read_source(path, _COLUMNS, ids=_COLUMNS, max_bytes=MAX_REQUEST_FILE_BYTES, notation=notation)
    check_request_count(path, len(source.table))
    found = {name: theirs for name in _COLUMNS if (theirs := find_column(source.table, name))}
    if not ({"kind", "value"} <= found.keys() or found.keys() & set(RequestKind)):
        raise InputError(f"{path} needs a header with the columns kind and value, or one of: {', '.join(RequestKind)}.")
    # Skipping a column `patient` beside `client` would erase the whole client; skipping `date` would delay a deadline.
    if unknown := [name for name in source.table.column_names if name not in found.values()]:
        raise InputError(
            f"{path} has the unknown column {unknown[0]!r}. Remove or rename it. {suggest(unknown[0], _USUAL_COLUMNS)}"
        )
    _check_nothing_is_left_out(path, source)
    columns = {name: as_text(source.table[theirs]).to_pylist() for name, theirs in found.items()}
    dated = [name for name in _DATE_COLUMNS if name in found] or ["received"]
    for rivals in (dated, [found[name] for name in _REFERENCE_COLUMNS if name in found]):
        if len(rivals) > 1:
            raise InputError(f"{path} has the columns {' and '.join(map(repr, rivals))}. Keep one.")
    days = columns.get(dated[0], [None] * len(source.table))
    order = _DATE_COLUMNS[dated[0]] or _only_order(days)
    if path.suffix.lower() in (".xlsx", ".xlsm"):
        _check_dates_unconverted(path, source, days)
    asked, errors = [], []
    for row, place in enumerate(source.places):
        try:
            received = parse_date(days[row], order) if days[row] else arrived or date.today()
            asked.append(_request({name: cells[row] for name, cells in columns.items()}, received))
        except AmbiguousDate as error:
            errors.append(f"{place}: {error} Or name the column {' or '.join(map(repr, list(_DATE_COLUMNS)[1:]))}.")
        except InputError as error:
            errors.append(f"{place}: {error}")
    if errors:
        raise Refusal(f"No request was filed, because {len(errors)} in {path} cannot be read:", errors[:_ERRORS_SHOWN])
    return asked


def _check_nothing_is_left_out(path: Path, source: Source) -> None:
    """The inbox deletes a file that it has read, so a request that was skipped would be lost."""
    if source.unread_sheets:
        raise InputError(
            f"{path} has more than one sheet that is filled, hidden ones included, and any may hold requests. "
            "Put all requests on one, and delete the others."
        )
    if source.row_numbers_dropped:
        raise InputError(f"{path}: column 1 has values but no name, and they may be ids. Name it or delete it.")
    for place, cells in source.title:
        names_a_kind = len(cells) > 1 and any(cell.lower() in list(RequestKind) for cell in cells)
        is_labelled = cells[0].startswith("#") or cells[0].endswith(":")
        if names_a_kind or (not is_labelled and any(re.fullmatch(r"\S*[\d@]\S*", cell) for cell in cells)):
            raise InputError(
                f"{path}, {place} stands above the header and may be a request. Move it below, or delete it."
            )
    # Sorting a list can put any id above its header. A title has several words, and a name may have too.
    could_be_ids = len(source.table.column_names) == 1 or any(
        " " not in cell for _, cells in source.title for cell in cells
    )
    if source.title and could_be_ids and not _is_set_apart(source):
        raise InputError(
            f"{path}, {source.title[0][0]} stands above the header and may be a request. Move it below, or delete it."
        )


def _is_set_apart(source: Source) -> bool:
    """Whether a mark or an empty row shows that what stands above the header is a title."""
    is_marked = all(cells[0].startswith("#") or cells[0].endswith(":") for _, cells in source.title)
    last_title, first_row = (int(place.split()[-1]) for place in (source.title[-1][0], source.places[0]))
    return is_marked or first_row > last_title + 2


def _only_order(days: Sequence[str | None]) -> DateOrder | None:
    """The order of day and month, if only one fits all the dates that have a year of four digits last."""
    written = {day for day in days if day and has_year_last(day)}
    if not all(re.search(r"\d{4}", day) for day in written):
        return None
    fitting = []
    for order in DateOrder:
        with suppress(InputError):
            fitting += [order] * all(parse_date(day, order) for day in written)
    return fitting[0] if len(fitting) == 1 else None


def _check_dates_unconverted(path: Path, source: Source, days: Sequence[str | None]) -> None:
    """A spreadsheet set to months first turns 02/01/2026 into 1 February, and leaves 14/01/2026 as text."""
    as_typed = [place for place, day in zip(source.places, days, strict=True) if day and has_year_last(day)]
    for place, day in zip(source.places, days, strict=True):
        if as_typed and (found := re.match(r"\d{4}-(\d\d)-(0\d|1[0-2])", day or "")) and found[1] != found[2]:
            raise InputError(
                f"{path}: the date in {as_typed[0]} is text as typed, so the spreadsheet may have swapped the day and "
                f"month in {place}. Check the dates, and write them all as YYYY-MM-DD."
            )


def refuse_several_ids(kind: str, value: str, what: str = "A line", place: str = "a line") -> None:
    """Taken for one id, they would match nothing, and the answer would be that nothing was held."""
    if kind != RequestKind.CLASS and _SEVERAL_IDS.fullmatch(value):
        raise InputError(f"{what} seems to hold several ids. Give each {place} of its own.")


def _request(cells: dict[str, str | None], received: date) -> DeletionRequest:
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
    refuse_several_ids(kind, value, "The cell", "a row")
    reference = next(filter(None, map(cells.get, _REFERENCE_COLUMNS)), None)
    check_request(request := DeletionRequest(RequestKind(kind), value, received, Regime(regime), Goal(goal), reference))
    return request
