"""Read, validate and store the source. Kept out of Prefect, because a message may name a file, and a file a person."""

import shutil
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import pandas as pd
import pyarrow as pa

from ...algorithms.federation.partition import placed
from ...backends import versioning
from ...backends.ledger.ledger import Fact
from ...backends.sites import Sites
from ...backends.sources import Notation, Source, read_source
from ...backends.sources.digits import bundled_digits
from ...backends.sources.media_store import MediaStore
from ...backends.sources.roles import as_records
from ...backends.validation.ingested import describe, validate_placement, validate_records
from ...backends.workspace import Workspace
from ...domain import schema
from ...domain.errors import CheckFailed, InputError
from ...domain.manifest import FILE_NAME, READING, Ingestion, Manifest
from ...domain.params import Params
from ...domain.params.data import AT_SITES, BUNDLED_DIGITS
from ...domain.params.timing import ingestion_settings
from ...domain.progress import progress
from ...domain.schema import Split
from ...domain.sites import Role
from .doubts import amounts_as_classes, doubts_about
from .site_records import as_one_client, with_constant


@dataclass(frozen=True)
class Ingested:
    records: pa.Table
    ingestion: Ingestion
    media: MediaStore
    warnings: Sequence[str] = ()


def read_and_validate(params: Params, base: Path, reading: int = READING, site: str | None = None) -> Ingested:
    """Writes nothing. Relative paths start at `base`. `site` names the site whose own data it is."""
    progress.info("Reading and validating the data")
    source, roles = as_records(read_data(params, base), params, reading)
    if site:
        source, roles = as_one_client(source, roles, params, site)
    table, frame = source.table, describe(source.table, source.media)
    given = set(table[schema.SPLIT].unique().to_pylist()) if schema.SPLIT in roles else {None}
    drawn = [split.value for split in Split if split is not Split.TRAIN and (None in given or split not in given)]
    try:
        validate_records(frame, source.places, params)
        if errors := [*params.kind.validate(table), *amounts_as_classes(table, params)]:
            raise CheckFailed(" ".join(errors))
        records = placed(table, params)
        placement = describe(records.select([schema.SUBJECT, schema.CLIENT, schema.SPLIT]))
        validate_placement(placement, source.places, params, drawn)
    except CheckFailed as failure:
        raise InputError(f"{params.data.source}: {failure}") from None
    people = schema.LABEL in roles and table[schema.LABEL].equals(table[schema.SUBJECT])
    ingestion = Ingestion("", ingestion_settings(params), roles, drawn, people, reading=reading, site=site)
    return Ingested(records, ingestion, source.media, [*source.warnings, *doubts_about(table, roles, params)])


def read_public(params: Params, base: Path) -> Ingested:
    """A coordinator's own records, if it has any. Its roles are those of the first site that joins."""
    drawn = [split.value for split in Split if split is not Split.TRAIN]
    ingestion = Ingestion("", ingestion_settings(params), (), drawn, reading=READING)
    if params.data.source == AT_SITES:
        empty = pa.table(
            {name: pa.array([], pa.string()) for name in (schema.ID, schema.SUBJECT, schema.CLIENT, schema.SPLIT)}
        )
        return Ingested(empty, ingestion, MediaStore())
    source, roles = as_records(read_data(params, base), params)
    try:
        validate_records(describe(source.table, source.media), source.places, params)
    except CheckFailed as failure:
        raise InputError(f"{params.data.source}: {failure}") from None
    records = with_constant(with_constant(source.table, schema.SPLIT, Split.PUBLIC.value), schema.CLIENT, None)
    return Ingested(records, replace(ingestion, roles=roles), source.media, source.warnings)


def store(workspace: Workspace, ingested: Ingested) -> None:
    commit_staged(workspace, Sites.ingest(workspace, ingested.records, ingested.ingestion, ingested.media))


def commit_staged(workspace: Workspace, staged: Sites) -> None:
    """Put the staged data in place of the stored. The ledger learns first what DVC will call it."""
    workspace.ledger.remember(Fact.DATA_OBJECT, versioning.object_ids(staged.shards))
    staged.commit()
    workspace.ledger.remember(Fact.OUTGROWN_INGESTION, staged.manifest.ingestion.grown_from)
    _report(workspace)


def ingest_again(workspace: Workspace, params: Params) -> None:
    """Read the source again, unless a request is filed or records were added: it would bring back or lose them."""
    has_grown = (workspace.shards / FILE_NAME).exists() and Manifest.read(workspace.shards).ingestion.grown_from
    if has_grown or workspace.ledger.requests() or workspace.role is not Role.WHOLE:
        check_settings_unchanged(workspace, params)
        return
    has_models = bool(workspace.ledger.versions())
    # The models know the records under the ids that the earlier rules gave them.
    reading = Manifest.read(workspace.shards).ingestion.reading if has_models else READING
    ingested = read_and_validate(params, workspace.root, reading)
    if has_models and not _identities(Sites.open(workspace).rows(MediaStore())) <= _identities(ingested.records):
        raise InputError(
            f"Read with these params, {params.data.source} no longer has every record that the models were trained on, "
            "under the same id, subject and label. A request could miss what they learned. Restore the source and "
            "data.* in params.yaml, or make a new workspace."
        )
    store(workspace, ingested)
    # What the new data lacks, no request could match and no purge would look for.
    if not has_models:
        for folder in filter(Path.exists, (workspace.features, workspace.scratch)):
            shutil.rmtree(folder)
    versioning.delete_old_data(workspace)


def record_data(workspace: Workspace, message: str) -> versioning.Swept:
    """Make the stored data the only version that DVC has."""
    versioning.record(workspace, ("ingest", "validate"), message)
    versioning.push(workspace)
    return versioning.delete_old_data(workspace)


def changed_settings(workspace: Workspace, params: Params) -> dict[str, object]:
    """The values that ingestion used, where the params now differ."""
    used, current = Manifest.read(workspace.shards).ingestion.settings, ingestion_settings(params)
    return {key: value for key, value in used.items() if current.get(key) != value}


def check_fits_stored_data(workspace: Workspace, params: Params, *, any_seed: bool = False) -> None:
    if changed := changed_settings(workspace, params).keys() - ({"seed"} if any_seed else set()):
        raise InputError(f"This uses the stored data, which was ingested with another {min(changed)}. Restore that.")


def check_settings_unchanged(workspace: Workspace, params: Params) -> None:
    if changed := changed_settings(workspace, params):
        raise InputError(
            "The data cannot be split or ingested again once a request is filed, records are added or sites keep it, "
            "because erased records could come back and added ones be lost. "
            f"In params.yaml, restore {', '.join(f'{key}: {value}' for key, value in changed.items())}."
        )


def validate_stored(workspace: Workspace, params: Params) -> None:
    progress.info("Validating the stored data")
    sites, media = Sites.open(workspace), MediaStore()
    frames = [describe(site.rows(media), media) for site in sites.stores]
    sizes = zip(sites.shards.files, map(len, frames), strict=True)
    places = [f"{path.name} row {row + 1}" for path, size in sizes for row in range(size)]
    frame = pd.concat([frame for frame in frames if len(frame)] or frames, ignore_index=True)
    if len(frame) or workspace.role is Role.WHOLE:
        validate_records(frame, places, params)
    if sites.manifest.clients or workspace.role is Role.WHOLE:
        validate_placement(frame, places, params, sites.manifest.ingestion.drawn_splits)
    _report(workspace)


def _report(workspace: Workspace) -> None:
    """Write the stored data's counts. Only data that has passed its suites gets here."""
    sites = Sites.open(workspace)
    splits = sum((site.split_counts() for site in sites.stores), Counter[str]())
    records = {split.value: splits[split.value] for split in Split}
    workspace.write_metrics("validation", {"records": records, "clients": len(sites.manifest.clients)})


def read_data(params: Params, base: Path, option: str = "--set data.encoding=NAME") -> Source:
    data = params.data
    if data.source == BUNDLED_DIGITS:
        return bundled_digits()
    media_folder = base / data.media_folder if data.media_folder else None
    ids = (data.columns.id, data.columns.subject, data.columns.client)
    return read_source(
        base / data.source,
        list(vars(data.columns).values()),
        ids=ids,
        media=(data.columns.image, data.columns.audio),
        media_folder=media_folder,
        texts=(data.columns.captions, data.columns.text, *data.text),
        notation=Notation(data.encoding, data.decimal_mark, option),
    )


def _identities(records: pa.Table) -> set[tuple[object, ...]]:
    identifying = (schema.ID, schema.SUBJECT, schema.LABEL, schema.IMAGE, schema.AUDIO)
    names = [name for name in identifying if name in records.column_names]
    return set(zip(*(records[name].to_pylist() for name in names), strict=True))
