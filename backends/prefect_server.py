"""The workspace's own Prefect server: on loopback, behind a password, for as long as a run lasts."""

import os
import secrets
import socket
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from ..domain.errors import RunFailed
from .environment import environment
from .workspace import Workspace

_START_SECONDS = 300
_running: dict[Path, "PrefectServer"] = {}

# Stops when its input closes, as it does however the parent ends.
_SERVER = """
import sys, threading, uvicorn
config = uvicorn.Config("prefect.server.api.server:create_app", factory=True, fd=int(sys.argv[1]), log_level="error")
server = uvicorn.Server(config)
threading.Thread(target=lambda: (sys.stdin.read(), setattr(server, "should_exit", True)), daemon=True).start()
server.run()
"""


class PrefectServer:
    def __init__(self, workspace: Workspace) -> None:
        self.is_ready = False
        self._log_file = workspace.log_file
        self._password = f"rescind:{secrets.token_hex(16)}"
        home = workspace.private / "prefect"
        home.mkdir(exist_ok=True)
        settings = {
            "PREFECT_HOME": str(home),
            "PREFECT_SERVER_ANALYTICS_ENABLED": "false",
            "PREFECT_SERVER_API_AUTH_STRING": self._password,
            "PREFECT_UI_ENABLED": "false",
            "PREFECT__SERVER_EPHEMERAL": "1",
            "PREFECT__SERVER_FINAL": "1",
        }
        inherited = {name: value for name, value in os.environ.items() if not name.startswith("PREFECT_")}
        with socket.create_server(("127.0.0.1", 0)) as listener, self._log_file.open("a") as log:
            self._url = f"http://127.0.0.1:{listener.getsockname()[1]}/api"
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-c", _SERVER, str(listener.fileno())],
                cwd=home,
                env=inherited | settings,
                pass_fds=[listener.fileno()],
                stdin=subprocess.PIPE,
                stdout=log,
                stderr=log,
                process_group=0,
            )

    @contextmanager
    def connected(self) -> Iterator[None]:
        """Flows called inside report to this server."""
        import httpx
        from prefect.events.worker import EventsWorker
        from prefect.logging.handlers import APILogWorker
        from prefect.settings import PREFECT_API_AUTH_STRING, PREFECT_API_URL, temporary_settings

        try:
            # The socket already listens, so this waits until the server has started.
            httpx.get(f"{self._url}/health", timeout=_START_SECONDS, trust_env=False).raise_for_status()
        except httpx.HTTPError:
            raise RunFailed(f"The Prefect server did not start. Its messages are in {self._log_file}.") from None
        self.is_ready = True
        no_proxy = ",".join(filter(None, ["127.0.0.1", os.environ.get("no_proxy", os.environ.get("NO_PROXY"))]))
        settings: Any = {PREFECT_API_URL: self._url, PREFECT_API_AUTH_STRING: self._password}
        with environment(no_proxy=no_proxy), temporary_settings(settings):
            try:
                yield
            finally:
                EventsWorker.drain_all(timeout=30)
                APILogWorker.drain_all(timeout=30)

    def stop(self) -> None:
        assert self._process.stdin is not None
        # The last task runs are still on their way through the server's queue.
        time.sleep(0.3)
        self._process.stdin.close()
        try:
            self._process.wait(30)
        except subprocess.TimeoutExpired:
            self._process.kill()
            self._process.wait()


@contextmanager
def prefect_server(workspace: Workspace) -> Iterator[PrefectServer]:
    """Starts it without waiting, so that the caller can load its libraries meanwhile. Nested calls share one."""
    if workspace.root in _running:
        yield _running[workspace.root]
        return
    server = _running[workspace.root] = PrefectServer(workspace)
    try:
        # Importing Prefect creates its home folder.
        with environment(PREFECT_HOME=str(workspace.private / "prefect")):
            yield server
    finally:
        del _running[workspace.root]
        server.stop()
