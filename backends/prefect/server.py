"""The Prefect server that flows report to: `servers.prefect`, or else the workspace's own, while a run lasts."""

import os
import secrets
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from ...domain.errors import RunFailed
from ..environment import environment
from ..loopback_server import LoopbackServer
from ..params_file import read_params
from ..workspace import Workspace

PREFECT_APP = "prefect.server.api.server:create_app"
_running: dict[Path, "PrefectServer"] = {}


def prefect_variables(workspace: Workspace) -> dict[str, str]:
    """The environment of a server on the workspace's own database, whatever Prefect the user has set up."""
    home = workspace.private / "prefect"
    home.mkdir(exist_ok=True)
    inherited = {name: value for name, value in os.environ.items() if not name.startswith("PREFECT_")}
    return inherited | {
        "PREFECT_HOME": str(home),
        "PREFECT_SERVER_ANALYTICS_ENABLED": "false",
        "PREFECT__SERVER_FINAL": "1",
    }


class PrefectServer:
    """One that is already running. Its password comes from the environment or a Prefect profile."""

    is_ready = True

    def __init__(self, api_url: str) -> None:
        self._settings = {"PREFECT_API_URL": api_url}

    @contextmanager
    def connected(self) -> Iterator[None]:
        """Flows called inside report to this server."""
        from prefect import settings
        from prefect.events.worker import EventsWorker
        from prefect.logging.handlers import APILogWorker

        no_proxy = ",".join(filter(None, ["127.0.0.1", os.environ.get("no_proxy", os.environ.get("NO_PROXY"))]))
        values: Any = {getattr(settings, name): value for name, value in self._settings.items()}
        with environment(no_proxy=no_proxy), settings.temporary_settings(values):
            self._wait_until_ready()
            try:
                yield
            finally:
                EventsWorker.drain_all(timeout=30)
                APILogWorker.drain_all(timeout=30)

    def stop(self) -> None:
        """Does nothing to a server that Rescind did not start."""

    def _wait_until_ready(self) -> None:
        import httpx
        from prefect import get_client

        try:
            with get_client(sync_client=True) as client:
                client.hello()
        except (httpx.HTTPError, RuntimeError) as error:
            raise RunFailed(
                f"Prefect at {self._settings['PREFECT_API_URL']} cannot be used ({str(error).splitlines()[0]}). "
                "Check servers.prefect and PREFECT_API_AUTH_STRING."
            ) from error


class OwnPrefectServer(PrefectServer):
    """On loopback, behind a password."""

    def __init__(self, workspace: Workspace, schedules: bool) -> None:
        self.is_ready = False
        password = f"rescind:{secrets.token_hex(16)}"
        variables = prefect_variables(workspace) | {
            "PREFECT_SERVER_API_AUTH_STRING": password,
            "PREFECT_UI_ENABLED": "false",
            "PREFECT__SERVER_EPHEMERAL": "" if schedules else "1",
        }
        self._server = LoopbackServer(
            "Prefect",
            PREFECT_APP,
            variables=variables,
            folder=workspace.private / "prefect",
            log_file=workspace.log_file,
        )
        self._settings = {"PREFECT_API_URL": f"{self._server.url}/api", "PREFECT_API_AUTH_STRING": password}

    def _wait_until_ready(self) -> None:
        self._server.wait_until_ready("/api/health")
        self.is_ready = True

    def stop(self) -> None:
        # The last task runs are still on their way through the server's queue.
        time.sleep(0.3)
        self._server.stop()


@contextmanager
def prefect_server(workspace: Workspace, *, schedules: bool = False) -> Iterator[PrefectServer]:
    """Starts it without waiting, so that the caller can load its libraries meanwhile. Nested calls share one."""
    if workspace.root in _running:
        yield _running[workspace.root]
        return
    if address := read_params(workspace.params_file).servers.prefect:
        yield PrefectServer(address)
        return
    server = _running[workspace.root] = OwnPrefectServer(workspace, schedules)
    try:
        # Importing Prefect creates its home folder.
        with environment(PREFECT_HOME=str(workspace.private / "prefect")):
            yield server
    finally:
        del _running[workspace.root]
        server.stop()
