"""Tune every method, measure it on the reported seeds, and write benchmarks/results/cifar10-uis.json."""

import json
from typing import Any

from .tables import CONTEXT, tables
from .trial import REPORTED_SEEDS, REQUESTS, RETAINED_SETS, ROOT, TRAINING, TUNING_SEEDS, Trial
from .tuning import ENTRIES, measure, tune

RESULT = ROOT / "benchmarks" / "results" / "cifar10-uis.json"
_CONTEXT_CONFIGS = {"finetune": {"rounds": 2}, "retrain": {}}


def main() -> None:
    result: dict[str, Any] = {"format": 1, "training": TRAINING, "tuning": {}, "runs": []}

    def note(trial: Trial, method: str, retained: str, row: dict[str, Any]) -> None:
        shown = {key: round(value, 4) if isinstance(value, float) else value for key, value in row.items()}
        run = {"request": trial.request, "seed": trial.seed, "method": method, "retained": retained, **shown}
        result["runs"].append(run)
        print(*run.values(), flush=True)

    for request in REQUESTS:
        search, check = (Trial(seed, request) for seed in TUNING_SEEDS)
        tuned = result["tuning"][request] = {}
        for name, entry in ENTRIES.items():
            tuned[name] = tune(entry, search, check)
            print(request, name, json.dumps(tuned[name]), flush=True)
        for trial in (Trial(seed, request) for seed in REPORTED_SEEDS):
            note(trial, "original", CONTEXT, trial.original())
            for name, entry in ENTRIES.items():
                for kept in RETAINED_SETS:
                    note(trial, name, kept, measure(entry, tuned[name]["chosen"][kept], trial, kept))
    for name, config in _CONTEXT_CONFIGS.items():
        for trial in (Trial(seed, request) for request in REQUESTS for seed in REPORTED_SEEDS):
            note(trial, name, CONTEXT, trial.row(name, config, None))

    RESULT.write_text(json.dumps(result, separators=(",", ":")) + "\n")
    print(tables(result["runs"]))
