"""The data and federations that benchmarks start from."""

import json
import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from rescind.algorithms.core.feature_cache import FeatureCache
from rescind.algorithms.federation.federation import Federation
from rescind.algorithms.federation.partition import placed
from rescind.algorithms.federation.pool import LocalPool
from rescind.algorithms.federation.shards import Shards
from rescind.algorithms.federation.site import client_sites, server_site
from rescind.algorithms.models.backbones import load_image_backbone
from rescind.domain.params import Params
from rescind.domain.params.parser import overridden, parse
from rescind.domain.pseudonyms import Pseudonymiser
from rescind.domain.requests import RequestKind, Selector

TUNING_SEED = 100
PSEUDONYM = Pseudonymiser(b"public data needs no secret")


def data_file(name: str) -> Path:
    if not (path := Path(os.environ.get("RESCIND_DATA", ""), name)).is_file():
        raise SystemExit(f"Set RESCIND_DATA to the folder that holds {name}.")
    return path


def read_data(name: str) -> pa.Table:
    return pq.read_table(data_file(name))


def resnet_features(images: pa.ChunkedArray, cache_folder: Path) -> pa.Array:
    backbone = load_image_backbone("timm/resnet18.a1_in1k", image_size=128)
    features = FeatureCache(cache_folder).features(backbone.fingerprint, images.to_pylist(), backbone.embed)
    return pa.array([vector.numpy() for vector in features], pa.list_(pa.float32()))


def changes_of(pairs: Iterable[str]) -> dict[str, Any]:
    """Settings, from KEY=JSON."""
    return {key: json.loads(value) for key, value in (pair.split("=", 1) for pair in pairs)}


def params_of(settings: Mapping[str, Any]) -> Params:
    return parse(Params, overridden({}, settings))


def federate(records: pa.Table, params: Params, folder: Path) -> tuple[Federation, list[str]]:
    """The federation, and the subjects that it trains on in a seeded order."""
    records = placed(records, params)
    shards = Shards.write(folder, records, PSEUDONYM)
    training = records.filter(np.asarray(records["split"]) == "train")
    subjects = np.random.default_rng(params.seed).permutation(sorted(set(training["subject"].to_pylist())))
    return Federation.open(LocalPool(client_sites(shards)), server_site(shards)), subjects.tolist()


def selectors(kind: str, values: Iterable[str]) -> frozenset[Selector]:
    return frozenset(Selector(RequestKind(kind), PSEUDONYM(RequestKind(kind), value)) for value in values)


def mean_of(rows: list[dict[str, Any]]) -> dict[str, Any]:
    """Numbers are averaged. What any run lacks, the mean lacks."""
    columns = {key: [row[key] for row in rows] for key in rows[0]}
    return {
        key: None if None in values else values[0] if isinstance(values[0], str) else fmean(values)
        for key, values in columns.items()
    }
