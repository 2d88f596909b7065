"""The method time of `exact` against 30 rounds of FedAvg retraining, for one patient and one client of diabetes130.

RESCIND_DATA=FOLDER python -m benchmarks.speed.exact
"""

import argparse
import cProfile
import json
import pstats
import time
from dataclasses import dataclass
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory, mkdtemp
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import torch
from sklearn.linear_model import Ridge

from benchmarks.common import federate, params_of, read_data, selectors
from benchmarks.recording import write_result
from benchmarks.speed.diabetes import SETTINGS
from rescind.algorithms.core.model import Model
from rescind.algorithms.core.state_store import StateStore
from rescind.algorithms.evaluation.metrics import measure_utility
from rescind.algorithms.federation.federation import Federation
from rescind.algorithms.federation.partition import placed
from rescind.algorithms.federation.pool import LocalPool
from rescind.algorithms.federation.scope import Part, Scope
from rescind.algorithms.federation.shards import Shards
from rescind.algorithms.federation.site import client_sites, server_site
from rescind.algorithms.models.closed_form import Statistics
from rescind.algorithms.training import train
from rescind.algorithms.unlearning.apply import Applied, apply
from rescind.algorithms.unlearning.method import Erasure
from rescind.algorithms.unlearning.registry import configured
from rescind.backends.sources import Source
from rescind.backends.sources.roles import as_records
from rescind.domain.params import Params

TARGET = 100
WEIGHT_TOLERANCE, ACCURACY_TOLERANCE = 1e-9, 0.02
PARTS = {
    "survey": "the_forget_clients_survey",
    "local_gram": "the_forget_clients_statistics",
    "stored_grams": "loading_statistics",
    "normal_equations": "summing_statistics",
    "_solved": "solving",
}


@dataclass(frozen=True)
class Trained:
    folder: Path
    params: Params
    model: Model

    def erasure(self, kind: str, value: str, params: Params) -> Erasure:
        """On new sites, which have read nothing but their keys, as at the start of `rescind erase`."""
        shards = Shards.open(self.folder / "shards")
        federation = Federation.open(
            LocalPool(client_sites(shards)), server_site(shards), Scope(forget=selectors(kind, [value]))
        )
        state_store = StateStore(self.folder / "state").copy_to(Path(mkdtemp(dir=self.folder), "state"))
        return Erasure(federation, self.model, params, state_store, [Statistics()] if params == self.params else [])

    def erased(self, method: str, kind: str, value: str, params: Params) -> tuple[Applied, float]:
        """With the seconds that the method's own check took."""
        erasure, started = self.erasure(kind, value, params), time.perf_counter()
        applied = apply(configured(method, params), erasure)
        return applied, time.perf_counter() - started - applied.seconds


def measure(trained: Trained, records: pa.Table, kind: str, value: str, rounds: int, repeats: int) -> dict[str, Any]:
    params = trained.params
    in_rounds = params_of(SETTINGS | {"model.solver": "fedavg", "federation.rounds": rounds})
    runs = [trained.erased("exact", kind, value, params) for _ in range(repeats)]
    exact, seconds = runs[0][0].outcome.model, median(applied.seconds for applied, _ in runs)
    retrained, _ = trained.erased("retrain", kind, value, in_rounds)

    retained = records.filter(pc.not_equal(records[kind], value).fill_null(True))
    fresh, _ = federate(retained, params, Path(mkdtemp(dir=trained.folder)))
    started = time.perf_counter()
    solved = train(fresh, params, StateStore(Path(mkdtemp(dir=trained.folder))))
    fresh_seconds = time.perf_counter() - started
    gaps = {
        "fresh_solve": (exact.weights - solved.weights).abs().max().item(),
        "scikit_learn": float(np.abs(exact.weights.numpy() - _by_scikit_learn(solved, fresh)).max()),
    }
    accuracy = {
        name: measure_utility(fresh, model).metrics["test"]["accuracy"]
        for name, model in (("exact", exact), ("fedavg", retrained.outcome.model))
    }
    if not max(gaps.values()) < WEIGHT_TOLERANCE or abs(accuracy["exact"] - accuracy["fedavg"]) > ACCURACY_TOLERANCE:
        raise SystemExit(f"The results disagree: weights by {gaps}, and the accuracies are {accuracy}.")
    return {
        "records_erased": len(records) - len(retained),
        "records_trained_on": fresh.count(),
        "weights": len(exact.weights),
        "exact_seconds": seconds,
        "all_exact_seconds": [applied.seconds for applied, _ in runs],
        "fedavg_seconds": retrained.seconds,
        "ratio": retrained.seconds / seconds,
        "check_seconds": median(check for _, check in runs),
        "fresh_solve_seconds": fresh_seconds,
        "largest_weight_gap": gaps,
        "test_accuracy": accuracy,
        "profile_of_exact": _shares(trained.erasure(kind, value, params)),
    }


def _by_scikit_learn(model: Model, federation: Federation) -> np.ndarray:
    held = federation.run(lambda site: site.records(model.task, Part.RETAINED)).values()
    features, labels = (np.concatenate([part[name].numpy() for part in held]) for name in ("features", "label"))
    ridge = Ridge(alpha=model.task.ridge * len(features), fit_intercept=False, copy_X=False)
    return ridge.fit(features, np.eye(len(model.task.classes))[labels]).coef_.ravel()


def _shares(erasure: Erasure) -> dict[str, float]:
    profiler = cProfile.Profile()
    profiler.runcall(configured("exact", erasure.params).run, erasure)
    stats: Any = pstats.Stats(profiler)
    seconds = {name: timing[3] for (_, _, name), timing in stats.stats.items()}
    shares = {part: seconds.get(name, 0) / stats.total_tt for name, part in PARTS.items()}
    return {**shares, "other": 1 - sum(shares.values())}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--short", action="store_true", help="Tiny sizes. Prints, and writes no file.")
    short = parser.parse_args().short
    pa.set_cpu_count(1)
    torch.set_num_threads(1)
    params, stays = params_of(SETTINGS), read_data("diabetes130.parquet")[: 10_000 if short else None]
    records = placed(as_records(Source(stays, (), Path()), params)[0].table, params)
    rounds, repeats = 30, 1 if short else 5
    with TemporaryDirectory() as name:
        everyone, subjects = federate(records, params, Path(name, "shards"))
        trained = Trained(Path(name), params, train(everyone, params, StateStore(Path(name, "state")), [Statistics()]))
        requests = {"subject": subjects[0], "client": everyone.clients()[0]}
        cases = {kind: measure(trained, records, kind, value, rounds, repeats) for kind, value in requests.items()}
    print(json.dumps(result := {"target": TARGET, "threads": 1, "rounds": rounds, **cases}, indent=1))
    if not short:
        write_result("speed-exact", result)


if __name__ == "__main__":
    main()
