"""Add new records to the stored data. Kept out of Prefect, as all reading of a source is."""

import json
import shutil
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pyarrow as pa

from ...algorithms.federation.partition import placed_beside
from ...algorithms.federation.scope import selected
from ...algorithms.federation.shards import with_keys
from ...algorithms.models.classify.inputs import as_categories, is_word
from ...backends.sites import Sites
from ...backends.sources import Source, find_column
from ...backends.sources.roles import as_records
from ...backends.validation.ingested import describe, validate_placement, validate_records
from ...backends.workspace import Workspace
from ...domain import schema
from ...domain.errors import CheckFailed, InputError
from ...domain.params import Params
from ...domain.progress import progress
from ...domain.pseudonyms import identity
from ...domain.requests import RequestKind, Selector
from ...service.near_spellings import near_spelling_lines, note_near_spellings
from ...service.spellings import requested
from .doubts import doubtful_ids
from .ingest import Ingested, read_data, record_data, store
from .site_records import as_one_client

_PLACEMENT = [schema.SUBJECT, schema.CLIENT, schema.SPLIT]


@dataclass(frozen=True)
class Added:
    records: int
    kept_out: int
    """The records under a request, of any state but refused."""
    already_stored: int
    warnings: Sequence[str] = ()


def add_records(workspace: Workspace, params: Params, path: Path, encoding: str | None = None) -> Added:
    """Changes nothing unless every row is sound. Adding the same file twice adds nothing twice."""
    progress.info("Reading and validating the new data")
    sites, snapshot = Sites.open(workspace), workspace.ledger.snapshot()
    params = replace(params, data=replace(params.data, source=str(path), encoding=encoding))
    source, ingestion = read_data(params, Path.cwd(), "--encoding"), sites.manifest.ingestion
    stored = sites.rows(source.media)
    if selected(stored, [request.selector for request in snapshot.erased]).any():
        raise InputError("The stored data still holds records of an erasure. Run `rescind erase` first.")
    stored = stored.drop_columns(schema.KEY_COLUMNS)
    try:
        source, roles = as_records(_spelled_as_stored(source, stored), params, ingestion.reading)
        if ingestion.site:
            source, roles = as_one_client(source, roles, params, ingestion.site)
        source = replace(source, table=_ids_as_stored(source.table, stored))
        _check_columns(source, roles, stored, list(ingestion.roles), params)
        validate_records(describe(source.table, source.media), source.places, params)
        if errors := list(params.kind.validate(source.table)):
            raise CheckFailed(" ".join(errors))
        rows = placed_beside(source.table, stored, ingestion, params).select(stored.column_names).cast(stored.schema)
        blocked = selected(with_keys(rows, workspace.pseudonym), snapshot.blocked)
        for kind, column in schema.IDENTIFYING_COLUMN.items():
            if column in rows.column_names and (ids := requested(workspace, kind, _distinct(rows, column))):
                blocked |= np.array([value in ids for value in rows[column].to_pylist()])
        known = _already_stored(rows, source, stored)
        new = [row for row in range(len(rows)) if not blocked[row] and not known[row]]
        together = pa.concat_tables([stored, rows.take(pa.array(new, pa.int64()))])
        places = ["a stored record"] * len(stored) + [source.places[row] for row in new]
        validate_placement(describe(together.select(_PLACEMENT)), places, params, ingestion.drawn_splits)
    except CheckFailed as failure:
        raise InputError(f"{path}: {failure}") from None
    if new:
        grown = replace(ingestion, grown_from=[*ingestion.grown_from, ingestion.id])
        keys = [
            workspace.pseudonym(RequestKind.RECORD, value) for value in together[schema.ID][len(stored) :].to_pylist()
        ]
        _added_file(workspace).write_text(json.dumps({"format": 1, "to": ingestion.id, "records": keys}))
        store(workspace, Ingested(together, grown, source.media))
        shutil.rmtree(workspace.audits, ignore_errors=True)
    record_data(workspace, f"Add {len(new):,} records")
    known_doubts = set(doubtful_ids(stored, roles))
    warnings = [*source.warnings, *(doubt for doubt in doubtful_ids(together, roles) if doubt not in known_doubts)]
    warnings += near_spelling_lines(workspace.ledger, note_near_spellings(workspace))
    return Added(len(new), int(blocked.sum()), len(rows) - len(new) - int(blocked.sum()), tuple(warnings))


def take_added(workspace: Workspace, to: str) -> frozenset[Selector] | None:
    """The records that the last `add_records` added, if that was to this ingestion. They can be taken once."""
    path = _added_file(workspace)
    with suppress(FileNotFoundError, ValueError):
        added = json.loads(path.read_text())
        path.unlink()
        if (added["format"], added["to"]) == (1, to):
            return frozenset(Selector(RequestKind.RECORD, key) for key in added["records"])
    return None


def _added_file(workspace: Workspace) -> Path:
    return workspace.private / "added.json"


def _distinct(table: pa.Table, column: str) -> list[str]:
    return table[column].drop_null().unique().to_pylist()


def _ids_as_stored(table: pa.Table, stored: pa.Table) -> pa.Table:
    """An earlier release stored ids as they were written, and a new record must join the person that it belongs to."""
    for column in {*schema.IDENTIFYING_COLUMN.values()} & {*table.column_names} & {*stored.column_names}:
        known = set(_distinct(stored, column))
        spellings = {identity(value): value for value in sorted(known)}
        ids = [
            value if value is None or value in known else spellings.get(identity(value), identity(value))
            for value in table[column].to_pylist()
        ]
        table = table.set_column(table.column_names.index(column), column, pa.array(ids, pa.string()))
    return table


def _spelled_as_stored(source: Source, stored: pa.Table) -> Source:
    features = [name.removeprefix(schema.FEATURE_PREFIX) for name in _features(stored)]
    ours = {find_column(source.table, name): name for name in features}
    return replace(
        source, table=source.table.rename_columns([ours.get(name, name) for name in source.table.column_names])
    )


def _features(table: pa.Table) -> list[str]:
    return [name for name in table.column_names if name.startswith(schema.FEATURE_PREFIX)]


def _check_columns(source: Source, roles: list[str], stored: pa.Table, stored_roles: list[str], params: Params) -> None:
    def names(found: list[str], table: pa.Table) -> set[str]:
        return {name.removeprefix(schema.FEATURE_PREFIX) for name in {*found, *_features(table)} - {schema.SPLIT}}

    new, old = names(roles, source.table), names(stored_roles, stored)
    if new != old:
        errors = [f"it lacks {name!r}" for name in sorted(old - new)] + [
            f"it adds {name!r}" for name in sorted(new - old)
        ]
        raise CheckFailed(f"its columns are not those of the stored data: {', '.join(errors)}.")
    for column in _features(stored):
        name = column.removeprefix(schema.FEATURE_PREFIX)
        old_words, new_words = (is_word(as_categories(table[column])) for table in (stored, source.table))
        if new_words.any() and not old_words.any() and name not in params.data.categorical:
            place = source.places[int(new_words.argmax())]
            raise CheckFailed(f"column {name!r} holds numbers in the stored data, and text in {place}.")
    for name in {schema.IMAGE_EMBEDDING, schema.TEXT_EMBEDDING} & set(stored.column_names):
        widths = [describe(table.select([name]).slice(0, 1))[name].tolist()[0] for table in (stored, source.table)]
        if widths[0] != widths[1]:
            raise CheckFailed(f"column {name!r} has {widths[1]} numbers a row, and the stored data has {widths[0]}.")


def _already_stored(rows: pa.Table, source: Source, stored: pa.Table) -> list[bool]:
    place_of = {record: place for place, record in enumerate(stored[schema.ID].to_pylist())}
    places = [place_of.get(record) for record in rows[schema.ID].to_pylist()]
    content = [name for name in rows.column_names if name != schema.SPLIT]
    new, old = rows.select(content), stored.select(content)
    for row, place in enumerate(places):
        if place is not None and repr(new.slice(row, 1).to_pylist()) != repr(old.slice(place, 1).to_pylist()):
            raise CheckFailed(
                f"{source.places[row]} has the id of a stored record, and other values. Give it a new id."
            )
    return [place is not None for place in places]
