"""A round at four sites over FLARE and over Ray, beside FLARE's own FedAvg: `python -m benchmarks.sites.round_cost`.

It starts itself again in a network namespace that has only loopback.
"""

import json
import os
import sys
import time
from contextlib import ExitStack, closing
from dataclasses import asdict
from pathlib import Path
from statistics import fmean, median
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import torch
from nvflare.fuel.flare_api.flare_api import new_secure_session
from sklearn.datasets import load_digits

from benchmarks.recording import write_result
from benchmarks.sites import deployment
from benchmarks.sites.deployment import ADMIN, Daemon, await_text
from rescind.algorithms.core.model import Model
from rescind.algorithms.core.task_registry import task_type
from rescind.algorithms.federation.fedavg import fedavg
from rescind.algorithms.federation.local_sgd import LocalTrainingConfig
from rescind.backends.flare.kits import SITE_FOLDER, prepare
from rescind.backends.workspace import Workspace
from rescind.flows.sites import add_site, init_coordinator, init_site
from rescind.service.sites import write_invitation
from rescind.tasks.context import Run

SITES, WARM_UP, ROUNDS = ("north", "east", "south", "west"), 3, 20
SETTINGS = {"model.head": "mlp", "model.hidden": [1280], "sites.flare_admin": f"../kits/rescind/prod_00/{ADMIN}"}
WORKFLOW, TRAINER = (f"benchmarks.sites.flares_fedavg.{name}" for name in ("TimedFedAvg", "Trainer"))
POLL_SECONDS = {"FLARE's FedAvg": None, "FLARE's FedAvg, polling every 10 ms": 0.01}


def make_network(folder: Path) -> Workspace:
    frame = load_digits(as_frame=True).frame.rename(columns={"target": "label"})
    coordinator = init_coordinator(folder / "coordinator", overrides=SETTINGS)
    write_invitation(coordinator, folder / "invitation.json")
    for place, name in enumerate(SITES):
        frame[place :: len(SITES)].to_csv(folder / "rows.csv", index=False)
        site, _ = init_site(folder / name, name, folder / "rows.csv", folder / "invitation.json")
        add_site(coordinator.root, site.root / "card.json")
    return coordinator


def figures(ends: list[float], launched: float) -> dict[str, float]:
    rounds = np.diff(ends[WARM_UP - 1 :]).tolist()
    return {"median_ms": 1000 * median(rounds), "mean_ms": 1000 * fmean(rounds), "start_up": ends[0] - launched}


def time_rescind(coordinator: Workspace, transport: str) -> tuple[dict[str, float], torch.Tensor]:
    folder, ends, launched = coordinator.root.parent, [], time.perf_counter()
    with Run.open(str(coordinator.root), {"sites.transport": transport}) as run:
        task = task_type("classify").fit(run.params, run.federation)
        start, schedule = Model(task, task.initial_weights(0)), LocalTrainingConfig.of(run.params, task)
        model = fedavg(run.federation, start, schedule, WARM_UP + ROUNDS, [lambda _: ends.append(time.perf_counter())])
    np.save(folder / "start.npy", start.weights.numpy())
    (folder / "model.json").write_text(json.dumps({"task": task.to_json(), "schedule": asdict(schedule)}))
    return figures(ends, launched), model.weights


def time_flares_own(folder: Path, kit: Path, poll: float | None) -> tuple[dict[str, float], torch.Tensor]:
    arguments = {"folder": str(folder), "num_clients": len(SITES), "num_rounds": WARM_UP + ROUNDS}
    server: dict[str, Any] = {"workflows": [{"id": "fedavg", "path": WORKFLOW, "args": arguments}]}
    trainer = {"path": TRAINER, "args": {"model": str(folder / "model.json")}}
    client: dict[str, Any] = {"executors": [{"tasks": ["train"], "executor": trainer}]}
    if poll:
        arguments["task_check_period"] = client["default_task_fetch_interval"] = poll
        server["server"] = {"task_request_interval": poll}
    meta = {"name": "fedavg", "min_clients": len(SITES), "deploy_map": {"app": ["server", *SITES]}}
    (job := folder / f"job-{poll}".replace(".", "")).joinpath("app", "config").mkdir(parents=True)
    files = {"meta": meta, "app/config/config_fed_server": server, "app/config/config_fed_client": client}
    for name, content in files.items():
        (job / f"{name}.json").write_text(json.dumps({"format_version": 2, **content}))
    launched = time.perf_counter()
    with closing(new_secure_session(ADMIN, str(kit))) as session:
        session.monitor_job(session.submit_job(str(job)), timeout=600)
    ends = json.loads((folder / "ends.json").read_text())
    (folder / "ends.json").unlink()
    return figures(ends, launched), torch.from_numpy(np.load(folder / "end.npy"))


def measure(folder: Path) -> dict[str, Any]:
    coordinator, kits = make_network(folder), deployment.provision(folder, SITES)
    runs = {"Rescind over Ray": time_rescind(coordinator, "ray")}
    with ExitStack() as running:
        server = prepare(coordinator, kits / "localhost", None, [WORKFLOW])
        running.callback(Daemon(server, folder / "server.log").kill)
        await_text(folder / "server.log", deployment.SERVER_IS_UP)
        for name in SITES:
            command = prepare(Workspace(folder / name), kits / name, name, [TRAINER])
            running.callback(Daemon(command, folder / f"{name}.log", **{SITE_FOLDER: str(folder / name)}).kill)
        for name in SITES:
            await_text(folder / f"{name}.log", deployment.SITE_IS_UP)
        runs["Rescind over FLARE"] = time_rescind(coordinator, "flare")
        runs |= {name: time_flares_own(folder, kits / ADMIN, poll) for name, poll in POLL_SECONDS.items()}
    expected = runs["Rescind over Ray"][1]
    gaps = {name: ((weights - expected).norm() / expected.norm()).item() for name, (_, weights) in runs.items()}
    if max(gaps.values()) > 1e-3:
        raise SystemExit(f"The runs did not end at the same weights: {gaps}")
    return {"weights": len(expected), "runs": {name: one | {"gap": gaps[name]} for name, (one, _) in runs.items()}}


def main() -> None:
    if not deployment.has_only_loopback():
        command = [*deployment.WITHOUT_NETWORK, sys.executable, "-m", __spec__.name]
        os.execvpe(command[0], command, os.environ | {"OMP_NUM_THREADS": "1"})
    with TemporaryDirectory() as folder:
        print(result := measure(Path(folder)))
    write_result("sites-round-cost", result, sites=len(SITES), rounds=ROUNDS)


if __name__ == "__main__":
    main()
