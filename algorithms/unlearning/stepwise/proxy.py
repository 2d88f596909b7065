"""Turn a proxy's rows into retained records, labelled by the old model where they have no label that it knows."""

import pyarrow as pa
import pyarrow.compute as pc
import torch

from ....domain import schema
from ....domain.errors import InputError
from ...core.feature_cache import FeatureCache
from ...core.model import Model
from ...core.streams import first_drawn
from ...core.task import LearningTask, Records
from ...federation.site import encoded, stream_of
from ..method import Erasure

# No purge would find a proxy's features, so none is stored.
_NO_CACHE = FeatureCache()
_CHUNK = 256


def proxy_records(erasure: Erasure, removed: tuple[int, ...], limit: int | None, seed: int) -> Records:
    proxy, model = erasure.proxy, erasure.model
    assert proxy is not None
    # The table is remembered too, so that no other can take its id.
    key = ("proxy", id(proxy), model.digest, removed, limit, seed)
    return erasure.federation.server.remembered(key, lambda: (proxy, _drawn(proxy, model, removed, limit, seed)))[1]


def _drawn(rows: pa.Table, model: Model, removed: tuple[int, ...], limit: int | None, seed: int) -> Records:
    """A seeded draw from the proxy, which encodes no more rows than it takes to fill the set."""
    waiting, wanted, parts = first_drawn(stream_of(rows, schema.RECORD_STREAM), None, seed), limit or len(rows), []
    while wanted and len(waiting):
        chunk, waiting = rows.take(waiting[:wanted].numpy()), waiting[wanted:]
        parts.append(_classified(chunk, model, removed) if model.task.classes else _completed(chunk, model))
        wanted -= len(parts[-1])
    if not (filled := [part for part in parts if len(part)]):
        raise InputError(
            "No row of retain.proxy can be used: each looks like a removed class, or the model could not label it. "
            "Name another proxy."
        )
    return Records.joined(filled)


@torch.no_grad()
def _classified(rows: pa.Table, model: Model, removed: tuple[int, ...]) -> Records:
    task = model.task
    records = encoded(task, _with_column(rows, schema.LABEL), _NO_CACHE)
    chunks = torch.arange(len(records)).split(_CHUNK)
    logits = torch.cat([task.logits(model.weights, records.take(chunk))[0][:, 0] for chunk in chunks])
    guesses = logits.masked_fill(torch.tensor([name is None for name in task.classes]), -torch.inf).argmax(dim=1)
    labels = torch.where(records["label"] >= 0, records["label"], guesses)
    is_removed = torch.isin(torch.stack([labels, guesses]), torch.tensor(removed, dtype=torch.int64)).any(dim=0)
    return records.replacing(label=labels).take(~is_removed)


def _completed(rows: pa.Table, model: Model) -> Records:
    task, column = model.task, model.task.label_column
    if column is None:
        return encoded(task, rows, _NO_CACHE)
    rows = _with_column(rows, column)
    labels = rows[column].cast(pa.string()).combine_chunks()
    lacking = labels.is_null()
    if labels.null_count:
        guesses = task.predict(model.weights, rows.filter(lacking))["prediction"]
        labels = pc.call_function("replace_with_mask", [labels, lacking, pa.array(guesses).cast(pa.string())])
        rows = rows.drop_columns(column).append_column(column, labels)
    try:
        return encoded(task, rows, _NO_CACHE)
    except InputError:
        # A model can give a label that it cannot be trained on, such as a transcript that repeats to the limit.
        usable = [not guessed or _encodes(task, rows.slice(row, 1)) for row, guessed in enumerate(lacking.to_pylist())]
        return encoded(task, rows.filter(usable), _NO_CACHE)


def _encodes(task: LearningTask, rows: pa.Table) -> bool:
    try:
        task.encode(rows, _NO_CACHE)
    except InputError:
        return False
    return True


def _with_column(rows: pa.Table, name: str) -> pa.Table:
    return rows if name in rows.column_names else rows.append_column(name, pa.nulls(len(rows), pa.string()))
