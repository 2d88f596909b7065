"""MLflow's and Prefect's own web pages, on the workspace's databases."""

import os
import secrets
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

from mlflow.server import constants

from . import ui_guard
from .loopback_server import LoopbackServer
from .params_file import read_params
from .prefect.server import PREFECT_APP, prefect_variables
from .tracking.store import Store, is_web_address, tracking_uri
from .workspace import Workspace

_MLFLOW_APP = "mlflow.server.fastapi_app:create_fastapi_app"


@dataclass(frozen=True)
class WebUi:
    name: str
    link: str
    server: LoopbackServer | None = None
    """None for a server of the user's own."""


@contextmanager
def web_uis(workspace: Workspace, mlflow_port: int = 0, prefect_port: int = 0) -> Iterator[list[WebUi]]:
    """Yields them once both answer. They take no lock, so runs go on meanwhile. Port 0 is any free one."""
    token = secrets.token_urlsafe(24)
    with ExitStack() as stack:
        scratch = Path(stack.enter_context(TemporaryDirectory()))

        def start(name: str, app: str, variables: dict[str, str], port: int) -> LoopbackServer:
            variables |= {ui_guard.APP_VARIABLE: app, ui_guard.TOKEN_VARIABLE: token}
            factory = f"{ui_guard.__name__}:{ui_guard.guarded_app.__name__}"
            server = LoopbackServer(
                name, factory, variables=variables, folder=scratch, log_file=workspace.log_file, port=port
            )
            stack.callback(server.stop)
            return server

        servers = read_params(workspace.params_file).servers
        prefect = mlflow = None
        if servers.prefect is None:
            prefect = start("Prefect", PREFECT_APP, _prefect_ui_variables(workspace, scratch), prefect_port)
        if not (servers.mlflow and is_web_address(servers.mlflow)):
            mlflow = start("MLflow", _MLFLOW_APP, _mlflow_variables(workspace), mlflow_port)
            mlflow.wait_until_ready(f"/health?token={token}")
        if prefect:
            prefect.wait_until_ready(f"/api/health?token={token}")
        theirs = str(servers.prefect).rstrip("/").removesuffix("/api")
        yield [
            WebUi("MLflow", f"{mlflow.url}/?token={token}#/models" if mlflow else str(servers.mlflow), mlflow),
            WebUi("Prefect", f"{prefect.url}/v2/runs?token={token}" if prefect else theirs, prefect),
        ]


def _prefect_ui_variables(workspace: Workspace, scratch: Path) -> dict[str, str]:
    return prefect_variables(workspace) | {
        "PREFECT__SERVER_WEBSERVER_ONLY": "1",
        "PREFECT_UI_API_URL": "/api",
        # Prefect copies its pages before it serves them, by default into the installed package.
        "PREFECT_UI_STATIC_DIRECTORY": str(scratch / "pages"),
        "PREFECT_SERVER_UI_SHOW_PROMOTIONAL_CONTENT": "false",
    }


def _mlflow_variables(workspace: Workspace) -> dict[str, str]:
    """What `mlflow server` would set. That command starts several more processes, which can outlive it."""
    inherited = {name: value for name, value in os.environ.items() if "MLFLOW_" not in name}
    return inherited | {
        constants.BACKEND_STORE_URI_ENV_VAR: tracking_uri(workspace),
        constants.REGISTRY_STORE_URI_ENV_VAR: tracking_uri(workspace),
        # Opening the store also mends the paths of a workspace that was moved.
        constants.ARTIFACT_ROOT_ENV_VAR: Store(workspace).artifacts.location,
        "MLFLOW_DISABLE_TELEMETRY": "true",
        "MLFLOW_ENABLE_AI_GATEWAY": "false",
        "MLFLOW_MODEL_CATALOG_URI": "",
        "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false",
    }
