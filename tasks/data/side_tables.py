"""Tables from outside the workspace that an erasure reads and never stores: a proxy, and backdoor triggers."""

import pyarrow as pa

from ...algorithms.core.task import LearningTask
from ...algorithms.federation.scope import selected
from ...algorithms.federation.shards import with_keys
from ...backends.sources import Notation, find_column, read_source
from ...backends.sources.roles import read_column
from ...backends.validation.media import check_media
from ...domain import schema
from ...domain.errors import InputError
from ...domain.params import Params
from ...domain.requests import Selector
from ..context import Run

_IDENTIFYING = (schema.ID, schema.SUBJECT, schema.CLIENT, schema.LABEL)
_MEDIA = (schema.IMAGE, schema.AUDIO)


def read_proxy(run: Run, params: Params, task: LearningTask, selectors: frozenset[Selector]) -> pa.Table | None:
    """The proxy, without the rows that any of the selectors picks."""
    if params.retain.proxy is None:
        return None
    rows = _read(run, params, task, "retain.proxy", params.retain.proxy)
    rows = rows.filter(
        ~selected(
            rows, [selector for selector in selectors if not selector.keyword or schema.CAPTIONS in rows.column_names]
        )
    )
    if not len(rows):
        raise InputError(f"Every row of retain.proxy ({params.retain.proxy}) is under a request. Give another source.")
    return rows


def read_triggers(run: Run, params: Params, task: LearningTask) -> pa.Table | None:
    if params.audit.triggers is None:
        return None
    rows = _read(run, params, task, "audit.triggers", params.audit.triggers)
    if task.label_column and task.label_column not in rows.column_names:
        raise InputError(f"audit.triggers needs the column {task.label_column!r}, with what the attacker wants.")
    return rows


def _read(run: Run, params: Params, task: LearningTask, setting: str, file: str) -> pa.Table:
    """The table under a shard's column names. A column may be named as in the workspace's data, or by default."""
    path, names = run.workspace.root / file, vars(params.data.columns)
    shard_names = filter(None, (*_IDENTIFYING, *task.input_columns, task.label_column))
    wanted = {name: names.get(name, schema.source_name(name)) for name in shard_names}
    try:
        ids, texts = [wanted[name] for name in _IDENTIFYING], (names[schema.CAPTIONS], names[schema.TEXT])
        notation, reading = Notation(None, params.data.decimal_mark, ""), run.sites.manifest.ingestion.reading
        source = read_source(path, list(wanted.values()), ids=ids, texts=texts, notation=notation)
        found = {
            name: column
            for name, theirs in wanted.items()
            if (column := find_column(source.table, theirs) or find_column(source.table, name))
        }
        if not found.keys() & set(task.input_columns):
            readable = ", ".join(repr(wanted[name]) for name in task.input_columns)
            raise InputError(f"{path} has none of the columns that the model reads: {readable}.")
        for name in (
            name for name in task.input_columns if name.startswith((schema.FEATURE_PREFIX, schema.TEXT_PREFIX))
        ):
            if name not in found:
                raise InputError(f"{path} lacks the column {wanted[name]!r}, which the model reads.")
        columns = {name: read_column(source, theirs, name, reading=reading) for name, theirs in found.items()}
        for name in columns.keys() & set(_MEDIA):
            try:
                check_media(source, name, columns[name])
            except InputError as error:
                raise InputError(f"{path}, {error}") from None
    except InputError as error:
        raise InputError(f"{setting}: {error}") from None
    ids = columns.get(schema.ID, pa.nulls(len(source.table))).to_pylist()
    columns[schema.ID] = pa.array([given or f"{setting} {row}" for row, given in enumerate(ids)])
    subjects = columns.get(schema.SUBJECT, columns[schema.ID]).to_pylist()
    columns[schema.SUBJECT] = pa.array(
        [given or own for given, own in zip(subjects, columns[schema.ID].to_pylist(), strict=True)]
    )
    return with_keys(pa.table(columns), run.workspace.pseudonym)
