"""Tune every method, measure it on the reported seeds, and write benchmarks/results/cifar10-uis.json.

RESCIND_DATA holds cifar10.parquet (`image_id`, `split`, `image`, `label`, `label_name`) and flickr8k.parquet
(`image_id`, `image`, `captions`). Each run is cached under runs/uis, so the command can be stopped and started again.
"""

import json
from typing import Any

from benchmarks.recording import write_result

from .tables import CONTEXT, RESULT, tables
from .trial import REPORTED_SEEDS, REQUESTS, RETAINED_SETS, TRAINING, TUNING_SEEDS, Trial
from .tuning import ENTRIES, measure, tune

_CONTEXT_CONFIGS = {"finetune": {"rounds": 2}, "retrain": {}}


def main() -> None:
    result: dict[str, Any] = {"training": TRAINING, "tuning": {}, "runs": []}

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

    write_result(RESULT, result)
    print(tables(result["runs"]))


if __name__ == "__main__":
    main()
