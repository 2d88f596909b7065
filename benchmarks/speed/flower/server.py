"""Flower's own FedAvg on its Ray simulation, with each round's end noted."""

import json
import time
from importlib.metadata import version
from pathlib import Path

import numpy as np
from flwr.app import Array, ArrayRecord, ConfigRecord, Context
from flwr.serverapp import Grid, ServerApp
from flwr.serverapp.strategy import FedAvg
from flwr.simulation import run_simulation

from .clients import APPS


def simulate(folder: Path, ray_folder: Path) -> None:
    job, server, launched = json.loads((folder / "job.json").read_text()), ServerApp(), time.perf_counter()

    @server.main()
    def main(grid: Grid, context: Context) -> None:
        strategy = FedAvg(fraction_evaluate=0, min_train_nodes=job["clients"], min_available_nodes=job["clients"])
        start = ArrayRecord({"weights": Array(np.load(folder / "start.npy"))})
        config = ConfigRecord({"data": str(folder / "data.npz"), **job["config"]})
        strategy.start(grid, start, job["warm_up"], train_config=config)
        ends: list[float] = []
        result = strategy.start(
            grid, start, job["rounds"], train_config=config, evaluate_fn=lambda *_: ends.append(time.perf_counter())
        )
        np.save(folder / "end.npy", result.arrays["weights"].numpy())
        figures = {
            "start_up": ends[0] - launched,
            "rounds": np.diff(ends).tolist(),
            "versions": {name: version(name) for name in ("flwr", "ray", "torch")},
        }
        (folder / "figures.json").write_text(json.dumps(figures))

    ray_settings = {
        "address": "local",
        "num_cpus": job["workers"],
        "include_dashboard": False,
        "log_to_driver": False,
        "_temp_dir": str(ray_folder),
    }
    backend = {"init_args": ray_settings, "client_resources": {"num_cpus": 1, "num_gpus": 0}}
    run_simulation(server, APPS[job["app"]], job["clients"], backend_config=backend)
