"""`exact` on a ridge head, with its check, against `retrain`, for one patient and one client of diabetes130.

RESCIND_DATA=FOLDER python -m benchmarks.speed.exact
"""

import argparse
import json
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

METHODS = ("exact", "retrain")
WEIGHT_TOLERANCE = 1e-9


@dataclass(frozen=True)
class Trained:
    folder: Path
    params: Params
    model: Model

    def erasure(self, kind: str, value: str) -> Erasure:
        """On new sites, which have read nothing but their keys, as at the start of `rescind erase`."""
        shards = Shards.open(self.folder / "shards")
        federation = Federation.open(
            LocalPool(client_sites(shards)), server_site(shards), Scope(forget=selectors(kind, [value]))
        )
        state_store = StateStore(self.folder / "state").copy_to(Path(mkdtemp(dir=self.folder), "state"))
        return Erasure(federation, self.model, self.params, state_store, [Statistics(self.params)])

    def erased(self, method: str, kind: str, value: str) -> tuple[Applied, float]:
        """With the CPU seconds of the method, its check and the upkeep of its state."""
        erasure, started = self.erasure(kind, value), time.process_time()
        return apply(configured(method, self.params), erasure), time.process_time() - started


def measure(trained: Trained, records: pa.Table, kind: str, value: str, repeats: int) -> dict[str, Any]:
    params = trained.params
    runs = [{method: trained.erased(method, kind, value) for method in METHODS} for _ in range(repeats)]
    exact = runs[0]["exact"][0].outcome.model
    retained = records.filter(pc.not_equal(records[kind], value).fill_null(True))
    fresh, _ = federate(retained, params, Path(mkdtemp(dir=trained.folder)))
    solved = train(fresh, params, StateStore(Path(mkdtemp(dir=trained.folder))))
    gaps = {
        "fresh_solve": (exact.weights - solved.weights).abs().max().item(),
        "scikit_learn": float(np.abs(exact.weights.numpy() - _by_scikit_learn(solved, fresh)).max()),
    }
    if not max(gaps.values()) < WEIGHT_TOLERANCE:
        raise SystemExit(f"The weights disagree, by {gaps}.")
    seconds = {method: median(run[method][1] for run in runs) for method in METHODS}
    return {
        "records_erased": len(records) - len(retained),
        "records_trained_on": fresh.count(),
        "cpu_seconds": seconds,
        "retrain_over_exact": seconds["retrain"] / seconds["exact"],
        "seconds_without_checks": {method: median(run[method][0].seconds for run in runs) for method in METHODS},
        "largest_weight_gap": gaps,
    }


def _by_scikit_learn(model: Model, federation: Federation) -> np.ndarray:
    held = federation.run(lambda site: site.records(model.task, Part.RETAINED)).values()
    features, labels = (np.concatenate([part[name].numpy() for part in held]) for name in ("features", "label"))
    ridge = Ridge(alpha=model.task.ridge * len(features), fit_intercept=False, copy_X=False)
    return ridge.fit(features, np.eye(len(model.task.classes))[labels]).coef_.ravel()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--short", action="store_true", help="Tiny sizes. Prints, and writes no file.")
    short = parser.parse_args().short
    pa.set_cpu_count(1)
    torch.set_num_threads(1)
    params, stays = params_of(SETTINGS), read_data("diabetes130.parquet")[: 10_000 if short else None]
    records = placed(as_records(Source(stays, (), Path()), params)[0].table, params)
    repeats = 1 if short else 5
    with TemporaryDirectory() as name:
        everyone, subjects = federate(records, params, Path(name, "shards"))
        trained = Trained(
            Path(name), params, train(everyone, params, StateStore(Path(name, "state")), [Statistics(params)])
        )
        requests = {"subject": subjects[0], "client": everyone.clients()[0]}
        cases = {kind: measure(trained, records, kind, value, repeats) for kind, value in requests.items()}
    print(json.dumps(result := {"threads": 1, **cases}, indent=1))
    if not short:
        write_result("speed-exact", result)


if __name__ == "__main__":
    main()
