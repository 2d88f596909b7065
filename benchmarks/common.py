"""The data and federations that benchmarks start from."""

import os
from collections.abc import Mapping
from copy import deepcopy
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from rescind.algorithms.federation.federation import Federation
from rescind.algorithms.federation.partition import placed
from rescind.algorithms.federation.pool import LocalPool
from rescind.algorithms.federation.shards import Shards
from rescind.domain.params import Params
from rescind.domain.params.parsing import overridden, parse
from rescind.domain.pseudonyms import Pseudonymiser
from rescind.domain.requests import RequestKind, Selector

TUNING_SEED = 100
_PSEUDONYM = Pseudonymiser(b"public data needs no secret")


def read_data(name: str) -> pa.Table:
    if not (path := Path(os.environ.get("RESCIND_DATA", ""), name)).is_file():
        raise SystemExit(f"Set RESCIND_DATA to the folder that holds {name}.")
    return pq.read_table(path)


def params_of(settings: Mapping[str, Any]) -> Params:
    return parse(Params, overridden({}, deepcopy(settings)))


def federate(records: pa.Table, params: Params, folder: Path) -> tuple[Federation, list[str]]:
    """The federation, and the subjects that it trains on in a seeded order."""
    records = placed(records, params)
    shards = Shards.write(folder, records, _PSEUDONYM)
    training = records.filter(np.asarray(records["split"]) == "train")
    subjects = np.random.default_rng(params.seed).permutation(sorted(set(training["subject"].to_pylist())))
    return Federation.open(LocalPool(shards.sites()), shards.server()), subjects.tolist()


def selectors(kind: str, values: list[str]) -> frozenset[Selector]:
    return frozenset(Selector(RequestKind(kind), _PSEUDONYM(RequestKind(kind), value)) for value in values)


def mean_of(rows: list[dict[str, Any]]) -> dict[str, Any]:
    """Numbers are averaged. What any run lacks, the mean lacks."""
    columns = {key: [row[key] for row in rows] for key in rows[0]}
    return {
        key: None if None in values else values[0] if isinstance(values[0], str) else fmean(values)
        for key, values in columns.items()
    }
