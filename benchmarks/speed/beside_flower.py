"""Time the same rounds on Rescind's Ray pool and on Flower's Ray simulation, one after the other."""

import argparse
import cProfile
import json
import os
import pstats
import subprocess
import time
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import torch
from torch import Tensor

from rescind.algorithms.core.model import Model
from rescind.algorithms.federation.fedavg import Loop
from rescind.algorithms.federation.federation import Federation
from rescind.algorithms.federation.shards import Shards
from rescind.algorithms.federation.site import client_sites, server_site
from rescind.backends.ray.pool import RayPool
from rescind.backends.ray.runtime import ray_runtime
from rescind.domain.params.operation import PoolParams

WORKERS = 2
"""Of one thread each, on both sides."""
WARM_UP = 3
"""Rounds whose result is thrown away, and whose time counts as start-up."""
TOLERANCE = 1e-4
_ROOT = Path(__file__).parents[2]
_PROFILED_ROUNDS = 5
_PROFILE_LINES = 10


@dataclass(frozen=True)
class Timed:
    weights: Tensor
    rounds: list[float]
    """The seconds of each."""
    start_up: float


def options(description: str | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("flower", help="The python of an environment with flower/requirements.txt installed.")
    parser.add_argument("--short", action="store_true", help="Tiny sizes, and no file is written.")
    os.environ["OMP_NUM_THREADS"] = "1"
    torch.set_num_threads(1)
    return parser.parse_args()


@contextmanager
def on_ray(folder: Path) -> Iterator[Federation]:
    shards = Shards.open(folder)
    with ray_runtime(), closing(RayPool(client_sites(shards), PoolParams(actors=WORKERS))) as pool:
        yield Federation.open(pool, server_site(shards))


def time_loop(loop: Loop, start: Model, rounds: int, launched: float) -> Timed:
    loop(start, WARM_UP, ())
    ends = [time.perf_counter()]
    model = loop(start, rounds, [lambda _: ends.append(time.perf_counter())])
    return Timed(model.weights, np.diff(ends).tolist(), ends[0] - launched)


def time_flower(
    python: str, app: str, start: Tensor, data: Mapping[str, Tensor], clients: int, rounds: int, **config: float
) -> tuple[Timed, dict[str, str]]:
    """Also gives the versions that ran."""
    with TemporaryDirectory() as name:
        folder = Path(name)
        np.save(folder / "start.npy", start.numpy())
        np.savez(folder / "data.npz", **{key: tensor.numpy() for key, tensor in data.items()})
        job = {"app": app, "clients": clients, "rounds": rounds, "warm_up": WARM_UP, "workers": WORKERS}
        (folder / "job.json").write_text(json.dumps({**job, "config": config}))
        command = [python, "-m", "benchmarks.speed.flower", name]
        finished = subprocess.run(command, cwd=_ROOT, capture_output=True, text=True)
        if finished.returncode:
            raise SystemExit(f"Flower failed:\n{finished.stderr[-4000:]}")
        figures = json.loads((folder / "figures.json").read_text())
        weights = torch.from_numpy(np.load(folder / "end.npy"))
        return Timed(weights, figures["rounds"], figures["start_up"]), figures["versions"]


def disagreement(start: Tensor, ours: Timed, theirs: Timed) -> float:
    """The distance between the two results, as a fraction of how far training moved. Stops if it is too large."""
    fraction = ((ours.weights - theirs.weights).norm() / (ours.weights - start).norm()).item()
    if not fraction < TOLERANCE:
        raise SystemExit(f"Rescind's and Flower's weights differ by {fraction:.2g} of their change.")
    return fraction


def profile(loop: Loop, start: Model) -> dict[str, float]:
    """The functions in which this process spends most of a round, in ms. Profiling inflates the short ones."""
    with cProfile.Profile() as profiler:
        loop(start, _PROFILED_ROUNDS, ())
    rows = sorted(pstats.Stats(profiler).stats.items(), key=lambda row: -row[1][2])[:_PROFILE_LINES]
    return {f"{Path(file).name}:{name}": 1000 * times[2] / _PROFILED_ROUNDS for (file, _, name), times in rows}
