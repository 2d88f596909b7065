"""What a round costs beyond the training in it, beside Flower's Ray simulation.

python -m benchmarks.speed.round_cost FLOWER_PYTHON
"""

import json
import time
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pyarrow as pa
import torch

from benchmarks.common import federate, params_of
from benchmarks.recording import write_result
from benchmarks.speed.beside_flower import WORKERS, disagreement, on_ray, options, profile, time_flower, time_loop
from benchmarks.speed.shrinking import Shrink
from rescind.algorithms.core.model import Model
from rescind.algorithms.federation.fedavg import fedavg_loop
from rescind.algorithms.federation.local_sgd import LocalTrainingConfig
from rescind.algorithms.federation.scope import Part

TARGET = 8
WIDTH = 768
SCHEDULE = LocalTrainingConfig(seed=0, learning_rate=0.005)
PARAMS = params_of({"task": "retrieve", "data.splits": {"test": 0.0, "public": 0.0, "holdout": 0.0}})


def records_for(clients: int) -> pa.Table:
    """One to three for each, so that the mean's weights matter."""
    homes = [str(client) for client in range(clients) for _ in range(1 + client % 3)]
    ids, embeddings = list(map(str, range(len(homes)))), np.ones((len(homes), WIDTH)).tolist()
    sides = {"image_embedding": embeddings, "text_embedding": embeddings}
    return pa.table({"id": ids, "subject": ids, "client": homes, **sides})


def measure(flower: str, clients: int, rounds: int, folder: Path) -> dict[str, Any]:
    local, _ = federate(records_for(clients), PARAMS, folder)
    task = Shrink.fit(PARAMS, local)
    start = Model(task, torch.randn(task.layout.size, generator=torch.Generator().manual_seed(0)))
    launched = time.perf_counter()
    with on_ray(folder) as federation:
        ours = time_loop(fedavg_loop(federation, SCHEDULE), start, rounds, launched)
        at_server = profile(fedavg_loop(federation, SCHEDULE), start)
    fedavg_loop(local, SCHEDULE)(start, 1, ())
    data = {"records": torch.tensor([counts[Part.RETAINED] for counts in local.counts.values()])}
    theirs, versions = time_flower(
        flower, "shrink", start.weights, data, clients, rounds, learning_rate=SCHEDULE.learning_rate
    )
    return {
        "floats": task.layout.size,
        "rescind_ms": 1000 * median(ours.rounds),
        "flower_ms": 1000 * median(theirs.rounds),
        "times_as_fast": median(theirs.rounds) / median(ours.rounds),
        "times_as_fast_by_means": sum(theirs.rounds) / sum(ours.rounds),
        "disagreement": disagreement(start.weights, ours, theirs),
        "start_up_seconds": {"rescind": ours.start_up, "flower": theirs.start_up},
        "flower_environment": versions,
        "profile_ms": {"server": at_server, "local_pool": profile(fedavg_loop(local, SCHEDULE), start)},
    }


def main() -> None:
    given = options(__doc__)
    sizes, rounds = ((4,), 3) if given.short else ((10, 100), 40)
    result: dict[str, Any] = {"target": TARGET, "workers": WORKERS, "rounds": rounds, "clients": {}}
    for clients in sizes:
        with TemporaryDirectory() as folder:
            result["clients"][clients] = measure(given.flower, clients, rounds, Path(folder))
    print(json.dumps(result, indent=1))
    if not given.short:
        write_result("speed-round-cost", result)


if __name__ == "__main__":
    main()
