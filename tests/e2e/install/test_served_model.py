"""The champion, served from an environment that has its logged requirements and nothing else."""

import os
import signal
import socket
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import httpx
import pytest

from rescind.backends.model_server import served_digest
from rescind.backends.params_file import read_params, render_params
from rescind.domain.errors import RunFailed
from rescind.flows.erase import erase_flow
from rescind.flows.predict import predict
from rescind.flows.verify import verify
from rescind.service.status import status
from support.workspaces import request

CHECKOUT = Path(__file__).parents[3]


def environment_of(workspace, folder):
    (requirements,) = workspace.root.glob("mlruns/**/rescind-model/requirements.txt")
    uv = [sys.executable, "-m", "uv", "--quiet"]
    subprocess.run([*uv, "venv", "--python", sys.executable, folder], check=True)
    pins = ["--requirements", requirements, "--constraints", CHECKOUT / "constraints.txt"]
    subprocess.run([*uv, "pip", "install", "--python", folder / "bin/python", *pins], check=True)
    return folder / "bin/python"


@contextmanager
def following_the_champion(python, workspace, port):
    command = [python, CHECKOUT / "infra/serve_champion.py", "rescind", "--port", str(port), "--poll-seconds", "0.5"]
    variables = {"PATH": os.defpath, "MLFLOW_TRACKING_URI": f"sqlite:///{workspace.root}/mlflow.db"}
    with subprocess.Popen(command, cwd=python.parent, env=variables) as recipe:
        try:
            yield recipe
        finally:
            recipe.send_signal(signal.SIGCONT)
            recipe.terminate()


def wait_for_version(address, number, recipe):
    while recipe.poll() is None:
        with suppress(RunFailed):
            if served_digest(address)[0] == number:
                return
        time.sleep(0.3)
    pytest.fail("The recipe has stopped.")


def test_verify_fails_until_the_server_has_loaded_the_new_champion(workspace, template, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = f"http://127.0.0.1:{(port := free.getsockname()[1])}"
    params = read_params(workspace.params_file, {"registry.endpoints": [address]})
    workspace.params_file.write_text(render_params(params))
    assert "did not say which version" in verify(workspace.root)["endpoints"][0]
    python = environment_of(workspace, tmp_path / "environment")
    assert not [path for name in ("rescind", "torch", "prefect") for path in python.parents[1].glob(f"lib/*/*/{name}*")]

    with following_the_champion(python, workspace, port) as recipe:
        wait_for_version(address, 1, recipe)
        source = template.root.parent / "source.csv"
        reply = httpx.post(f"{address}/invocations", content=source.read_bytes(), headers={"Content-Type": "text/csv"})
        assert reply.is_success, reply.text
        served = [row["score_high"] for row in reply.json()["predictions"]]
        assert served == pytest.approx(predict(workspace.root, source)["score_high"].to_pylist(), abs=1e-6)
        assert not any(verify(workspace.root).values())

        recipe.send_signal(signal.SIGSTOP)  # its server goes on answering
        request(workspace, "subject", "s3")
        erase_flow(str(workspace.root))
        found = {check: errors for check, errors in verify(workspace.root).items() if errors}
        assert found == {"endpoints": [f"{address} still serves version 1, which is retired. Load the champion there."]}
        assert found["endpoints"][0] in status(workspace)["warnings"]

        recipe.send_signal(signal.SIGCONT)
        wait_for_version(address, 2, recipe)
        assert not any(verify(workspace.root).values())
