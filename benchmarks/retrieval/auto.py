"""The whole cost of `erase` with `auto`, beside `erase --method retrain`: `python -m benchmarks.retrieval.auto`.

Both run the real flow, with its audit, purge and registration, in this process and on one Prefect server.
"""

import shutil
import time
from datetime import date
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from uuid import uuid4

import pyarrow.parquet as pq

from benchmarks.recording import write_result
from rescind.backends.workspace import Workspace
from rescind.domain.requests import RequestKind
from rescind.flows.erase import erase_flow
from rescind.flows.init import init
from rescind.flows.services import services
from rescind.flows.train import train_flow
from rescind.service.requests import DeletionRequest, file_requests

from .harness import KINDS, STUDIES, Trial, records_of

STUDY = STUDIES["chebi"]
SEEDS = (30, 31, 32)
"""The rule for skipping an attempt was worked out on seeds 10 to 12 and 20."""
# Retraining takes seconds here. This stands for a model on which it is too dear to run beside every attempt.
SETTINGS = {"pool.backend": "local", "compare.before_purge": "never", "methods.ease": STUDY.ease}


def erased(trained: Path, kind: str, values: list[str], method: str) -> dict[str, Any]:
    # MLflow keeps a connection for each path, so no path may be used twice.
    root = trained.with_name(uuid4().hex)
    shutil.copytree(trained, root, symlinks=True, ignore=shutil.ignore_patterns("prefect"))
    file_requests(Workspace.open(root), [DeletionRequest(RequestKind(kind), value, date.today()) for value in values])
    started = time.perf_counter()
    attempts = erase_flow(str(root), method).version.attempts
    seconds = time.perf_counter() - started
    shutil.rmtree(root)
    tried = {attempt.method: attempt.verdict or "skipped" for attempt in attempts}
    return {"seconds": seconds, "bytes": sum(attempt.bytes or 0 for attempt in attempts), "attempts": tried}


def measure(seed: int, folder: Path) -> dict[str, Any]:
    trials = {kind: Trial("chebi", kind, seed) for kind in KINDS}
    requests = {kind: (kind, trial.federation and trial.values) for kind, trial in trials.items()}
    requests["one record"] = "record", requests["record"][1][:1]
    pq.write_table(records_of(STUDY.file, STUDY.classes), source := folder / "pairs.parquet")
    settings = {"task": "retrieve", "seed": seed, **STUDY.data, **STUDY.training, **SETTINGS}
    root = init(folder / "trained", source, overrides=settings).root
    with services(root):
        train_flow(str(root))
        erased(root, *requests["one record"], "shortretrain")  # loads the libraries
        return {
            name: {method: erased(root, *request, method) for method in ("auto", "retrain")}
            for name, request in requests.items()
        }


def main() -> None:
    runs = []
    for seed in SEEDS:
        with TemporaryDirectory() as folder:
            runs.append(measure(seed, Path(folder)))
    ratios = {
        name: {
            cost: sum(run[name]["auto"][cost] for run in runs) / sum(run[name]["retrain"][cost] for run in runs)
            for cost in ("seconds", "bytes")
        }
        for name in runs[0]
    }
    print(ratios)
    write_result("retrieval-auto", {"seeds": SEEDS, "ratios": ratios, "runs": runs})


if __name__ == "__main__":
    main()
