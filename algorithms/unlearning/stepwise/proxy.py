"""From a proxy's rows to retained records, labelled by the old model where they have no label that it knows."""

from functools import reduce

import pyarrow as pa
import pyarrow.compute as pc
import torch

from ....domain import schema
from ....domain.errors import InputError
from ...federation.site import encoded, stream_of
from ...models.feature_cache import FeatureCache
from ...models.model import Model
from ...models.task import Records
from ...streams import first_drawn
from ..baselines.forget_steps import joined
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
    """Encodes no more rows than it takes to fill the set."""
    waiting, wanted, parts = first_drawn(stream_of(rows, schema.RECORD_STREAM), None, seed), limit or len(rows), []
    while wanted and len(waiting):
        chunk, waiting = rows.take(waiting[:wanted].numpy()), waiting[wanted:]
        parts.append(_classified(chunk, model, removed) if model.task.classes else _completed(chunk, model))
        wanted -= len(parts[-1])
    if not any(parts):
        raise InputError(
            "Each row of retain.proxy is of a removed class, or looks so to the model. Name a more varied one."
        )
    return reduce(joined, parts)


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
    if column := model.task.label_column:
        rows = _with_column(rows, column)
        labels = rows[column].cast(pa.string()).combine_chunks()
        if labels.null_count:
            guesses = model.task.predict(model.weights, rows.filter(labels.is_null()))["prediction"]
            labels = pc.replace_with_mask(labels, labels.is_null(), pa.array(guesses, pa.string()))
            rows = rows.drop_columns(column).append_column(column, labels)
    return encoded(model.task, rows, _NO_CACHE)


def _with_column(rows: pa.Table, name: str) -> pa.Table:
    return rows if name in rows.column_names else rows.append_column(name, pa.nulls(len(rows), pa.string()))
