"""Serve a registered model's champion, and load the new one whenever there is a promotion. It needs only MLflow.

MLFLOW_TRACKING_URI=sqlite:////path/to/workspace/mlflow.db python serve_champion.py rescind --port 5001
"""

import argparse
import os
import signal
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

os.environ["MLFLOW_DISABLE_TELEMETRY"] = "true"

from mlflow import MlflowClient
from mlflow.exceptions import MlflowException


@contextmanager
def serving(uri: str, port: int) -> Iterator[subprocess.Popen[bytes]]:
    command = [sys.executable, "-m", "mlflow", "models", "serve", "--model-uri", uri, "--env-manager", "local"]
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ.get("PATH", "")])
    # In a group of its own, because the process that holds the model is a grandchild.
    server = subprocess.Popen([*command, "--port", str(port)], env=os.environ | {"PATH": path}, process_group=0)
    try:
        yield server
    finally:
        with suppress(ProcessLookupError):
            os.killpg(server.pid, signal.SIGKILL)
        server.wait()


def champion(name: str, otherwise: str | None) -> str | None:
    with suppress(MlflowException):
        return str(MlflowClient().get_model_version_by_alias(name, "champion").version)
    return otherwise


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("name")
    parser.add_argument("--port", type=int, default=5001)
    parser.add_argument("--poll-seconds", type=float, default=30)
    options = parser.parse_args()
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    while version := champion(options.name, None):
        with serving(f"models:/{options.name}/{version}", options.port) as server:
            while champion(options.name, version) == version:
                if server.poll() is not None:
                    sys.exit(f"The server of version {version} has stopped.")
                time.sleep(options.poll_seconds)
    sys.exit(f"MLflow has no champion of {options.name!r}. Check MLFLOW_TRACKING_URI.")


if __name__ == "__main__":
    with suppress(KeyboardInterrupt):
        main()
