"""Seeded erasures of one client from a small overfitted model, on real features."""

import argparse
import json
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import torch

from benchmarks.common import federate, params_of, read_data, resnet_features, selectors
from rescind.algorithms.audit.auditor import Auditor
from rescind.algorithms.core.model import Model
from rescind.algorithms.core.state_store import StateStore
from rescind.algorithms.federation.scope import Scope
from rescind.algorithms.federation.site import Site
from rescind.algorithms.training import train
from rescind.algorithms.unlearning.apply import apply
from rescind.algorithms.unlearning.method import Erasure, Method, Outcome, empirical
from rescind.algorithms.unlearning.retrain import Retrain
from rescind.domain.audits import Audit
from rescind.domain.guarantees import GuaranteeKind
from rescind.domain.keyed import digest_of

MODELS = {
    "cifar": {
        "model": {"head": "softmax", "ridge": 0},
        "federation": {"rounds": 20, "local_epochs": 2, "batch_size": 100, "learning_rate": 15},
    },
    "flickr": {"task": "retrieve", "federation": {"rounds": 10, "local_epochs": 1, "learning_rate": 0.1}},
}
MODELS["cifar-rare"] = MODELS["cifar"]
"""CIFAR-10 with two labels: one class against the other nine."""
STAYERS = 2


class Unproved(Retrain):
    """True retraining, submitted as if nothing were known of it."""

    name = "unproved"
    guarantee = GuaranteeKind.EMPIRICAL


@dataclass(frozen=True)
class Setting:
    data: str
    forgotten: int
    held_out: int
    retained: int = 1000
    test: int = 500
    level: str = "standard"
    shadows: int = 16


@dataclass(frozen=True)
class Trial:
    setting: Setting
    erasure: Erasure
    auditor: Auditor

    @property
    def site(self) -> Site:
        """The departing client's."""
        federation = self.erasure.federation
        return federation.pool.host.sites["leaver"].within(federation.scope)

    def audit(self, method: Method, share: float) -> Audit:
        return self.auditor.audit(method, apply(method, self.erasure).outcome, share)

    def audit_model(self, model: Model, share: float) -> Audit:
        return self.auditor.audit(None, Outcome(model, empirical("A model was submitted.")), share)


def arguments(description: str | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("cache", type=Path, help="A folder for features and finished runs, so that a rerun resumes.")
    parser.add_argument("--first-seed", type=int, default=3000, help="The gate was developed on seeds below 3000.")
    parser.add_argument("--runs", type=int, help="Of each setting. Default: as reported.")
    torch.set_num_threads(1)
    return parser.parse_args()


def runs_of(
    setting: Setting, measure: Callable[[Trial], Mapping[str, Any]], runs: int, options: argparse.Namespace
) -> list[dict[str, Any]]:
    results = []
    for seed in range(options.first_seed, options.first_seed + (options.runs or runs)):
        key = digest_of([vars(setting), MODELS[setting.data], measure.__name__, seed])
        if not (path := options.cache / "runs" / f"{key[:24]}.json").exists():
            records, started = _records(setting.data, options.cache), time.process_time()
            with _trial(setting, records, seed) as trial:
                result = {**measure(trial), "cpu_seconds": time.process_time() - started}
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(json.dumps(result))
        results.append(json.loads(path.read_text()))
    return results


@contextmanager
def _trial(setting: Setting, records: pa.Table, seed: int) -> Iterator[Trial]:
    """The seed draws the records for each role afresh, and keys training."""
    audit = {"level": setting.level, "shadows": setting.shadows}
    splits = {"test": 0, "public": 0, "holdout": 0}
    params = params_of({**MODELS[setting.data], "seed": seed, "audit": audit, "data.splits": splits})
    roles = [("leaver", "train")] * setting.forgotten + [("leaver", "holdout")] * setting.held_out
    roles += [(f"stayer-{row % STAYERS}", "train") for row in range(setting.retained)] + [(None, "test")] * setting.test
    drawn = records.take(np.random.default_rng(seed).choice(len(records), len(roles), replace=False))
    for name, values in zip(("client", "split"), zip(*roles, strict=True), strict=True):
        drawn = drawn.append_column(name, pa.array(values, pa.string()))
    with TemporaryDirectory() as folder:
        everyone, _ = federate(drawn, params, Path(folder, "shards"))
        state_store = StateStore(Path(folder, "archive"))
        erasure = Erasure(everyone, train(everyone, params, state_store), params, state_store)
        erasure = replace(erasure, federation=everyone.within(Scope(forget=selectors("client", ["leaver"]))))
        yield Trial(setting, erasure, Auditor(erasure, Path(folder, "audits")))


@cache
def _records(data: str, folder: Path) -> pa.Table:
    if data == "flickr":
        table = read_data("flickr8k-siglip.parquet")
        columns = {name: table[name] for name in ("image_embedding", "text_embedding")}
    else:
        table = read_data("cifar10.parquet")
        labels = table["label_name"].to_pylist()
        labels = [("yes" if label == "cat" else "no") for label in labels] if data == "cifar-rare" else labels
        columns = {"label": labels, "image_embedding": _embedded(table["image"], folder)}
    return pa.table({"id": table["image_id"], "subject": table["image_id"], **columns})


def _embedded(images: pa.ChunkedArray, folder: Path) -> pa.ChunkedArray:
    if not (path := folder / "cifar10-features.parquet").exists():
        pq.write_table(pa.table({"features": resnet_features(images, folder / "features")}), path)
    return pq.read_table(path)["features"]
