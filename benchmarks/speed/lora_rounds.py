"""30 rounds of LoRA on Flickr8k's embeddings with 100 clients, beside the same training written plainly for Flower.

python -m benchmarks.speed.lora_rounds FLOWER_PYTHON
"""

import json
import time
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import pyarrow as pa
from torch import Tensor

from benchmarks.common import federate, params_of, read_data
from benchmarks.recording import write_result
from benchmarks.speed.beside_flower import WORKERS, disagreement, on_ray, options, profile, time_flower, time_loop
from rescind.algorithms.core.model import Model
from rescind.algorithms.core.state_store import StateStore
from rescind.algorithms.federation.fedavg import fedavg_loop
from rescind.algorithms.federation.federation import Federation
from rescind.algorithms.federation.local_sgd import LocalTrainingConfig
from rescind.algorithms.federation.resume import Resumption
from rescind.algorithms.federation.scope import Part
from rescind.algorithms.federation.shards import Shards
from rescind.algorithms.federation.site import client_sites
from rescind.algorithms.models.retrieval.columns import TOWERS
from rescind.algorithms.models.retrieval.task import Retrieve
from rescind.algorithms.training import train
from rescind.algorithms.unlearning.history import History
from rescind.domain.params import Params

TARGET = 4
_SHORT_ROWS = 160


def flickr(short: bool) -> pa.Table:
    table = read_data("flickr8k-siglip.parquet")
    table = table[:: len(table) // _SHORT_ROWS] if short else table
    kept = {name: table[name] for name in ("split", "image_embedding", "text_embedding")}
    return pa.table({"id": table["image_id"], "subject": table["image_id"], **kept})


def data_for_flower(task: Retrieve, shards: Shards, batch_size: int) -> dict[str, Tensor]:
    """Each client's unit embeddings, and the frozen A."""
    data = {f"{tower}.a": a for tower, a in zip(TOWERS, task.encoder.seeded(task.encoder.seed).values(), strict=True)}
    for client, site in enumerate(client_sites(shards)):
        records = site.records(task)
        if len(records) > batch_size:
            raise SystemExit("A client has more than one batch, so the two sides' shuffles would matter.")
        data |= {f"image.{client}": records["image"], f"text.{client}": records["text"].squeeze(1)}
    return data


def seconds_with_history(federation: Federation, params: Params, folder: Path) -> float:
    """As `rescind train` runs for `ease`: every update is stored, and each round is saved for resuming."""
    started = time.perf_counter()
    train(federation, params, StateStore(folder / "state"), [History()], resumption=Resumption(folder / "resumable"))
    return time.perf_counter() - started


def measure(flower: str, records: pa.Table, params: Params, folder: Path) -> dict[str, Any]:
    local, _ = federate(records, params, folder)
    task, rounds, clients = Retrieve.fit(params, local), params.federation.rounds, len(local.clients())
    start, schedule = Model(task, task.initial_weights(params.seed)), LocalTrainingConfig.of(params, task)
    launched = time.perf_counter()
    with on_ray(folder) as federation:
        ours = time_loop(fedavg_loop(federation, schedule), start, rounds, launched)
        at_server = profile(fedavg_loop(federation, schedule), start)
        with_history = seconds_with_history(federation, params, folder)
    fedavg_loop(local, schedule)(start, 1, ())
    config = {name: getattr(schedule, name) for name in ("learning_rate", "local_epochs", "batch_size")}
    config["logit_scale"] = task.lora.logit_scale
    data = data_for_flower(task, Shards.open(folder), schedule.batch_size)
    theirs, versions = time_flower(flower, "lora", start.weights, data, clients, rounds, **config)
    test = local.server.records(task, Part.TEST)
    return {
        "target": TARGET,
        "workers": WORKERS,
        "clients": clients,
        "records": local.count(),
        "rounds": rounds,
        "floats": task.layout.size,
        "rescind_seconds": sum(ours.rounds),
        "flower_seconds": sum(theirs.rounds),
        "times_as_fast": sum(theirs.rounds) / sum(ours.rounds),
        "with_history": {"rescind_seconds": with_history, "times_as_fast": sum(theirs.rounds) / with_history},
        "disagreement": disagreement(start.weights, ours, theirs),
        task.utility_metric: {
            name: task.assess(run.weights, test, test).metrics[task.utility_metric].mean().item()
            for name, run in {"untrained": start, "rescind": ours, "flower": theirs}.items()
        },
        "start_up_seconds": {"rescind": ours.start_up, "flower": theirs.start_up},
        "flower_environment": versions,
        "profile_ms": {"server": at_server, "local_pool": profile(fedavg_loop(local, schedule), start)},
    }


def main() -> None:
    given = options(__doc__)
    size = {"clients": 4, "rounds": 3} if given.short else {"clients": 100, "rounds": 30}
    params = params_of({"task": "retrieve", "data.splits": {"public": 0.0, "holdout": 0.0}, "federation": size})
    with TemporaryDirectory() as folder:
        result = measure(given.flower, flickr(given.short), params, Path(folder))
    print(json.dumps(result, indent=1))
    if not given.short:
        write_result("speed-lora-rounds", result)


if __name__ == "__main__":
    main()
