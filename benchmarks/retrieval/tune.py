"""Tune the baselines on Flickr8k with equal effort: `python -m benchmarks.retrieval.tune [METHOD]...`.

Each gets the same number of configs, on the same seeds, and keeps the one nearest to retraining for each kind of
request. `ease` is not tuned here, and runs with its defaults.
"""

import json
import sys
from collections.abc import Mapping, Sequence
from math import inf
from statistics import fmean
from typing import Any

from filelock import FileLock

from benchmarks.recording import RESULTS
from rescind.domain.comparisons import RETRAIN, Row

from . import baseline_grids
from .harness import CACHE, KINDS, STUDIES, TUNING_SEEDS, Trial

CONFIGS_EACH = 8
TOLERANCES = {"forget": 0.015, "retain": 0.01, "test": 0.015, "attack_auc": 0.05}
TUNED = RESULTS / "flickr-tuning.json"
"""The tables run the configs in it, so it is not rounded as results are."""

Grids = Mapping[str, Sequence[Mapping[str, Any]]]


def distance(row: Row, retrained: Row) -> float:
    """The gaps to retraining, each in units of its tolerance, summed."""
    gaps = [(getattr(row, name), getattr(retrained, name), unit) for name, unit in TOLERANCES.items()]
    return sum(inf if value is None else abs(value - target) / unit for value, target, unit in gaps)


def tune(grids: Grids, kind: str) -> dict[str, dict[str, Any]]:
    trials = [Trial("flickr", kind, seed) for seed in TUNING_SEEDS]
    results = {}
    for name, grid in grids.items():
        if len(grid) != CONFIGS_EACH:
            raise SystemExit(f"The grid of {name} has {len(grid)} configs. Give every method {CONFIGS_EACH}.")
        found = [fmean(distance(trial.row(name, config), trial.row(RETRAIN)) for trial in trials) for config in grid]
        shown = [None if value == inf else round(value, 2) for value in found]
        results[name] = {"chosen": grid[found.index(min(found))], "distances": shown}
        print(kind, name, results[name], flush=True)
    return results


def tuned() -> dict[str, dict[str, dict[str, Any]]]:
    """By method, then by the kind of request."""
    return json.loads(TUNED.read_text()) if TUNED.exists() else {}


def main(names: Sequence[str]) -> None:
    every = baseline_grids.grids(STUDIES["flickr"].training["federation.learning_rate"])
    for kind in KINDS:
        results = tune({name: every[name] for name in names or every}, kind)
        with FileLock(CACHE / "tuning.lock"):
            stored = tuned()
            for name, result in results.items():
                stored.setdefault(name, {})[kind] = result
            TUNED.write_text(json.dumps(stored) + "\n")


if __name__ == "__main__":
    main(sys.argv[1:])
