"""A web application in a process of its own, which listens on loopback and cannot outlive this one."""

import socket
import subprocess
import sys
from collections.abc import Mapping
from pathlib import Path

from ..domain.errors import InputError, RunFailed

_START_SECONDS = 300

# Stops when its input closes, as it does however the parent ends.
_SERVER = """
import gc, sys, threading, uvicorn
gc.set_threshold(100_000, 20, 20)
config = uvicorn.Config(sys.argv[1], factory=True, fd=int(sys.argv[2]), log_level="error", timeout_graceful_shutdown=10)
server = uvicorn.Server(config)
threading.Thread(target=lambda: (sys.stdin.read(), setattr(server, "should_exit", True)), daemon=True).start()
server.run()
gc.freeze()
"""


class LoopbackServer:
    def __init__(
        self, name: str, factory: str, *, variables: Mapping[str, str], folder: Path, log_file: Path, port: int = 0
    ) -> None:
        """Starts it without waiting. `factory` is "module:function", and `variables` are its whole environment."""
        self.name, self._log_file = name, log_file
        try:
            listener = socket.create_server(("127.0.0.1", port))
        except OSError as error:
            raise InputError(f"{name} cannot listen on port {port}. Choose another. {error.strerror}") from None
        with listener, log_file.open("a") as log:
            self.url = f"http://127.0.0.1:{listener.getsockname()[1]}"
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-c", _SERVER, factory, str(listener.fileno())],
                cwd=folder,
                env=variables,
                pass_fds=[listener.fileno()],
                stdin=subprocess.PIPE,
                stdout=log,
                stderr=log,
                process_group=0,
            )

    def wait_until_ready(self, path: str) -> None:
        import httpx

        try:
            # The socket already listens, so this waits until the server has started.
            httpx.get(self.url + path, timeout=_START_SECONDS, trust_env=False).raise_for_status()
        except httpx.HTTPError:
            raise RunFailed(f"The {self.name} server did not start. Its messages are in {self._log_file}.") from None

    def check_running(self) -> None:
        if self._process.poll() is not None:
            raise RunFailed(f"The {self.name} server stopped. Its messages are in {self._log_file}.")

    def stop(self) -> None:
        assert self._process.stdin is not None
        self._process.stdin.close()
        try:
            self._process.wait(30)
        except subprocess.TimeoutExpired:
            self._process.kill()
            self._process.wait()
