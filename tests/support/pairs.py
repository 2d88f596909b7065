"""Small image-text tables, as shards and as records."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import torch

from rescind.algorithms.core.feature_cache import FeatureCache
from rescind.algorithms.core.task import Records
from rescind.algorithms.federation.federation import Federation
from rescind.algorithms.federation.pool import LocalPool
from rescind.algorithms.federation.site import Site
from rescind.algorithms.models.retrieval.task import Retrieve
from rescind.domain import schema
from rescind.domain.keyed import keyed_int
from rescind.domain.params import Params
from rescind.domain.params.parser import parse

NO_CACHE = FeatureCache()


def embedding_pairs(count, width=12, seed=0):
    """One to three captions an image, each a noisy copy of it with half the signs flipped."""
    random = np.random.default_rng(seed)
    images = random.normal(size=(count, width))
    signs = np.where(np.arange(width) % 4 == 0, -1, 1)
    texts = [
        (image * signs + 0.4 * random.normal(size=(1 + row % 3, width))).tolist() for row, image in enumerate(images)
    ]
    return pa.table({"image_embedding": images.tolist(), "text_embedding": texts})


def streams(count):
    return [keyed_int(row) for row in range(count)]


def federation_of(rows, folder, cache=NO_CACHE):
    """Two clients and the server's test split, with a third of the rows each."""
    for name in (schema.RECORD_STREAM, schema.SUBJECT_STREAM):
        rows = rows.append_column(name, pa.array(streams(len(rows))))
    sites = []
    for index, (name, split) in enumerate([("server", "test"), ("a", "train"), ("b", "train")]):
        shard = rows.take(np.arange(index, len(rows), 3))
        pq.write_table(shard.append_column(schema.SPLIT, pa.array([split] * len(shard))), folder / f"{name}.parquet")
        sites.append(Site(name, folder / f"{name}.parquet", index, cache))
    return Federation.open(LocalPool(sites[1:]), sites[0])


def fitted(federation, backbone=None, **lora):
    return Retrieve.fit(parse(Params, {"model": {"backbone": backbone, "lora": {"rank": 4, **lora}}}), federation)


def records_of(task, rows, cache=NO_CACHE):
    keys = torch.tensor(streams(len(rows)), dtype=torch.int64)
    return Records(task.encode(rows, cache), keys, keys)


def moved_weights(task):
    return task.initial_weights(0) + 0.1 * torch.randn(task.layout.size, generator=torch.Generator().manual_seed(1))
