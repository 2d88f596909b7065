"""Runs that are killed, interrupted or out of room."""

import json
import os
import signal
import subprocess
from pathlib import Path

import psutil
import pytest

from rescind.flows.train import train_flow
from support.servers import program, wait_for
from support.workspaces import PROGRAMS, interruptible, make_workspace


@pytest.mark.slow
def test_kills_a_full_disk_and_a_short_soak_lose_nothing():
    private_mounts = [program("unshare"), "--map-root-user", "--mount"]
    command = [*private_mounts, PROGRAMS / "python", "-m", "benchmarks.reliability.run", "--short"]
    done = subprocess.run(command, cwd=Path(__file__).parents[3], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr[-5000:]
    result = json.loads(done.stdout)
    assert [trial["stopped"] == len(trial["moments"]) for trial in result["faults"]] == [True] * 3
    assert result["soak"]["difference"] <= 1e-6


@pytest.mark.usefixtures("prefect")
@pytest.mark.slow
def test_ctrl_c_leaves_no_process_and_the_training_resumes(tmp_path):
    settings = {"model.head": "softmax", "federation.rounds": 300, "erase.methods": ["retrain"], "pool.actors": 1}
    workspace = make_workspace(tmp_path, settings=settings | {"pool.backend": "ray"})
    with interruptible([PROGRAMS / "rescind", "-C", workspace.root, "train"], stderr=subprocess.PIPE) as process:
        wait_for(lambda: process.poll() is not None or any(workspace.resumable.rglob("*.safetensors")), "a round")
        family = psutil.Process(process.pid).children(recursive=True)
        assert {"raylet", "gcs_server"} <= {member.name() for member in family}
        os.killpg(process.pid, signal.SIGINT)
        assert b"Traceback" not in process.stderr.read()
    assert (process.returncode, psutil.wait_procs(family, timeout=30)[1]) == (130, [])

    workspace.params_file.write_text(workspace.params_file.read_text().replace('backend: "ray"', 'backend: "local"'))
    assert "resumed" in train_flow(str(workspace.root)).warnings[-1]
    assert not any(workspace.resumable.rglob("*.safetensors"))
