"""The closed-form heads beside what a user would train instead."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from statistics import fmean, stdev
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from benchmarks.closed_form.tables import TABLES, Table, boosting, boosting_inputs, records_of
from benchmarks.common import federate, params_of, read_data
from rescind.algorithms.core.state_store import StateStore
from rescind.algorithms.evaluation.metrics import measure_utility
from rescind.algorithms.federation.partition import placed
from rescind.algorithms.models.classify.scoring import class_scores, number_scores
from rescind.algorithms.training import train
from rescind.domain.params import Params

PAIRS = {
    "frozen": {"federation.rounds": 0},
    "adapters": {},
    "wider adapters": {"model.lora.rank": 256, "federation.clients": 3, "federation.rounds": 40},
    "cca": {"model.head": "cca"},
}


def on_tables(seeds: Sequence[int]) -> dict[str, Any]:
    results = {}
    for name, table in TABLES.items():
        frame = table.read()
        results[name] = _summary([_on_table(table, frame, seed) for seed in seeds], "kernel", "boosting", table.metric)
        print(name, results[name], flush=True)
    return results


def on_pairs(seeds: Sequence[int]) -> dict[str, Any]:
    results = {}
    for name in ("chebi20", "flickr8k"):
        frame = read_data(f"{name}-siglip.parquet").to_pandas().rename(columns={"image_id": "id"})
        records = records_of(frame, params_of({"task": "retrieve"}))
        runs = [
            {
                model: _on_test(records, params_of({"task": "retrieve", "seed": seed, **own}))
                for model, own in PAIRS.items()
            }
            for seed in seeds
        ]
        results[name] = _summary(runs, "cca", "frozen", "text_to_image_r1")
        print(name, results[name], flush=True)
    return results


def _on_table(table: Table, frame: pd.DataFrame, seed: int) -> dict[str, Mapping[str, Any]]:
    records = placed(records_of(frame, params := table.params(seed)), params)
    splits = pd.Series(records["split"].to_pylist())
    return {
        "kernel": _on_test(records, params),
        "ridge": _on_test(records, table.params(seed, **{"model.head": "ridge"})),
        "boosting": _boosted(table, frame, splits == "train", splits == "test", seed),
        # The kernel head chooses its settings on the public rows, so boosting may fairly have them too.
        "boosting with public rows": _boosted(table, frame, splits.isin(["train", "public"]), splits == "test", seed),
    }


def _on_test(records: pa.Table, params: Params) -> Mapping[str, Any]:
    with TemporaryDirectory() as folder:
        federation = federate(records, params, Path(folder, "shards"))[0]
        return measure_utility(federation, train(federation, params, StateStore(Path(folder, "state")))).metrics["test"]


def _boosted(table: Table, frame: pd.DataFrame, training: pd.Series, test: pd.Series, seed: int) -> Mapping[str, Any]:
    inputs, labels = boosting_inputs(frame, training), frame.label.to_numpy()
    model = boosting(table, seed).fit(inputs[training], labels[training])
    if table.metric == "r2":
        return number_scores(model.predict(inputs[test]), labels[test]).metrics
    scores, places = model.predict_proba(inputs[test]), np.searchsorted(model.classes_, labels[test])
    return {"accuracy": np.mean(scores.argmax(axis=1) == places), **class_scores(scores, places).metrics}


def _summary(runs: list[dict[str, Mapping[str, Any]]], ours: str, theirs: str, metric: str) -> dict[str, Any]:
    gaps = [run[ours][metric] - run[theirs][metric] for run in runs]
    return {
        "metric": metric,
        **{
            name: {key: fmean(run[name][key] for run in runs) for key in (metric, "calibration_error") if key in found}
            for name, found in runs[0].items()
        },
        f"{ours} less {theirs}": fmean(gaps),
        "standard error": stdev(gaps) / len(gaps) ** 0.5 if len(gaps) > 1 else None,
    }
