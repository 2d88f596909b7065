"""Turn a user's columns into a shard's: roles under their fixed names, and features under a prefix."""

import json
from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import asdict, replace
from typing import Any

import pyarrow as pa

from ...domain import schema
from ...domain.errors import InputError, suggest
from ...domain.keyed import digest_of
from ...domain.manifest import READING
from ...domain.params import Params
from ...domain.pseudonyms import canonical, identity
from ...domain.task_kinds import Trait
from .columns import as_captions, as_text, composed, find_column, is_text, pc, plain
from .days import with_iso_days
from .decimals import GAP, without_units
from .media import index_media, load_media
from .media_store import MediaStore
from .repeats import merge_repeated_captions
from .source import SPLIT_NAMES, Source

TEXT_ROLES = (schema.ID, schema.SUBJECT, schema.CLIENT, schema.SPLIT, schema.LABEL)


def as_records(source: Source, params: Params, reading: int = READING) -> tuple[Source, list[str]]:
    """The records with an id and a subject each, and the roles that the source had a column for.

    An image or clip is stood for by its digest in the source's `media`.
    """
    ignored = {_required(source.table, name, "data.ignore") for name in params.data.ignore}
    source = replace(source, table=source.table.drop_columns(list(ignored)))
    roles = _find_roles(source.table, params)
    key = roles.get(schema.ID) or roles.get(schema.IMAGE)
    if key and schema.CAPTIONS in roles and schema.TEXT_EMBEDDING not in roles:
        source = merge_repeated_captions(source, key=key, captions=roles[schema.CAPTIONS], keep=roles.values())
    if schema.LABEL in roles:
        source = _without_missing_labels(source, roles[schema.LABEL])
    columns = {
        role: read_column(source, name, role, media=index_media, reading=reading) for role, name in roles.items()
    }

    if params.kind.reads_tables and not roles.keys() & {*params.kind.inputs}:
        texts = {_required(source.table, name, "data.text"): schema.TEXT_PREFIX + name for name in params.data.text}
        columns |= {shard_name: read_column(source, name, shard_name) for name, shard_name in texts.items()}
        features = [name for name in source.table.column_names if name not in (*roles.values(), *texts)]
        if not (features or texts):
            raise InputError("The data has no column to learn from. Add features, or name data.columns.image.")
        for name in set(params.data.categorical) - {*features, params.data.columns.label}:
            raise InputError(f"data.categorical names {name!r}, which is not a feature. {suggest(name, features)}")
        for name in features:
            shard_name = schema.FEATURE_PREFIX + name
            columns[shard_name] = read_column(
                source, name, shard_name, text=name in params.data.categorical, reading=reading
            )
    elif params.data.text:
        raise InputError("data.text is read beside the columns of a table, and this data has other inputs.")
    if params.has(Trait.NUMBERS):
        columns[schema.LABEL] = without_units(columns[schema.LABEL])
    if schema.ID not in columns:
        columns[schema.ID] = _content_ids(pa.table(columns), source.media)
    columns.setdefault(schema.SUBJECT, columns[schema.ID])
    return replace(source, table=pa.table(columns)), list(roles)


def read_column(
    source: Source,
    name: str,
    shard_name: str,
    *,
    text: bool = False,
    media: Callable[[Source, str], pa.Array] = load_media,
    reading: int = READING,
) -> pa.Array:
    """The source's column `name` as the shard column holds it. `text` keeps numeric codes as categories.

    `reading` names the rules of the data or model that the column must fit.
    """
    try:
        if shard_name in (schema.IMAGE, schema.AUDIO):
            return media(source, name)
        column = plain(source.table[name])
        if shard_name == schema.TEXT or shard_name.startswith(schema.TEXT_PREFIX):
            return _transcripts(column)
        if shard_name == schema.CAPTIONS:
            return as_captions(column)
        if shard_name in (schema.IMAGE_EMBEDDING, schema.TEXT_EMBEDDING):
            return _embeddings(column)
        if shard_name == schema.SPLIT:
            names = as_text(column).to_pylist()
            return pa.array([split and SPLIT_NAMES.get(split.lower(), split) for split in names], pa.string())
        if shard_name in TEXT_ROLES:
            spelled = identity if reading > 1 else canonical
            return pa.array([(cell and spelled(cell)) or None for cell in as_text(column).to_pylist()], pa.string())
        if pa.types.is_nested(column.type) or "binary" in str(column.type):
            raise InputError(f"A feature cannot hold {column.type}. Give it a role, or list it in data.ignore.")
        is_number = pa.types.is_integer(column.type) or pa.types.is_floating(column.type)
        if is_number and not text:
            return column.cast(pa.float64(), safe=False)
        cells = with_iso_days(composed(as_text(column)))
        return _in_one_spelling(without_units(cells)) if reading > 1 else cells
    except InputError as error:
        raise InputError(f"Column {name!r}: {error}") from None


def _in_one_spelling(text: pa.Array) -> pa.Array:
    """A spreadsheet saves true as TRUE, and pandas as True. Pasted text brings no-break spaces."""
    text = pc.replace_substring(text, "\u00a0", " ")
    return pc.if_else(pc.is_in(lower := pc.utf8_lower(text), pa.array(["true", "false"])), lower, text)


def _without_missing_labels(source: Source, name: str) -> Source:
    """Among labels that are numbers, NA is a gap. Among words it may be a class, such as North America."""
    if not is_text(source.table[name].type):
        return source
    labels = as_text(source.table[name])
    is_gap = pc.match_substring_regex(labels, f"^{GAP}$").fill_null(False)
    others = labels.filter(pc.invert(is_gap))
    if not (pc.any(is_gap).as_py() and pc.all(pc.match_substring_regex(others, r"^[-+]?\d+(\.\d+)?$")).as_py()):
        return source
    kept = pc.indices_nonzero(pc.invert(is_gap)).to_pylist()
    warning = f"Rows left out because their {name!r} is NA or the like, among numbers: {len(labels) - len(kept):,}."
    places = [source.places[row] for row in kept]
    return replace(source, table=source.table.take(kept), places=places, warnings=[*source.warnings, warning])


def _find_roles(table: pa.Table, params: Params) -> dict[str, str]:
    names: Mapping[str, str] = asdict(params.data.columns)
    roles = {}
    for role in (*TEXT_ROLES, *params.kind.inputs):
        needed = names[role] != role or (role == schema.LABEL and params.kind.has_labels)
        if found := _required(table, names[role], f"data.columns.{role}") if needed else find_column(table, role):
            roles[role] = found
    if params.has(Trait.HEAD) and roles.keys() & {schema.IMAGE, schema.IMAGE_EMBEDDING}:
        roles.pop(schema.TEXT_EMBEDDING, None)
    for choices in params.kind.needs:
        _need_one_of(roles, choices, table, params.task)
    return roles


def _required(table: pa.Table, name: str, setting: str) -> str:
    if found := find_column(table, name):
        return found
    fix = f" Name it with --set {setting}=NAME." if setting.startswith("data.columns") else ""
    raise InputError(
        f"The data has no column {name!r}, which {setting} names. {suggest(name, table.column_names)}{fix}"
    )


def _need_one_of(roles: Collection[str], choices: Sequence[str], table: pa.Table, task: str) -> None:
    if not any(role in roles for role in choices):
        raise InputError(
            f"{task} needs a column {' or '.join(map(repr, choices))}, and the data has "
            f"{', '.join(table.column_names)}. Name one with --set data.columns.{choices[0]}=NAME."
        )


def _transcripts(column: pa.Array) -> pa.Array:
    if pa.types.is_nested(column.type):
        raise InputError(f"A transcript cannot be {column.type}. Give each clip one text.")
    return as_text(column)


def _embeddings(column: pa.Array) -> pa.Array:
    """A table of text holds each embedding as JSON."""
    try:
        if not pa.types.is_nested(column.type):
            column = pa.array([cell and json.loads(cell) for cell in as_text(column).to_pylist()])
        item = getattr(column.type, "value_type", pa.null())
        kind: Any = pa.list_(pa.float32())
        return column.cast(pa.list_(kind) if pa.types.is_nested(item) else kind, safe=False)
    except (ValueError, TypeError, pa.ArrowNotImplementedError):
        raise InputError("Each embedding must be a list of numbers, such as [0.1, 0.2].") from None


def _content_ids(table: pa.Table, media: MediaStore) -> pa.Array:
    """Unlike a row's number, a digest of its content stays the same when other rows go."""
    seen: Counter[str] = Counter()
    ids = []
    for chunk in media.filled(table.select(sorted(table.column_names))):
        for row in (row for batch in chunk.to_batches(4096) for row in batch.to_pylist()):
            digest = digest_of(repr(row))[:24]
            seen[digest] += 1
            ids.append(f"{digest}-{seen[digest]}")
    return pa.array(ids, pa.string())
