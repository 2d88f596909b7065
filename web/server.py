"""Run the application on a socket that is already listening."""

import asyncio
import getpass
import socket
import webbrowser
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from ipaddress import ip_address

import uvicorn

from ..backends.params_file import read_params
from ..domain.access import Caller, Role
from ..domain.progress import progress
from ..flows.serve import Front
from ..flows.worker import Worker
from ..service.desk import Desk
from .app import create_app


class _Server(uvicorn.Server):
    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        """Ctrl-C is the whole service's."""
        yield


def front_on(listener: socket.socket, *, open_console: bool = False) -> Front:
    async def front(desk: Desk, workers: Mapping[str, Worker]) -> None:
        host, port = listener.getsockname()[:2]
        settings, address = read_params(desk.home.params_file).service, ip_address(host)
        app = create_app(desk, workers, settings, is_local=address.is_loopback)
        shown = "127.0.0.1" if address.is_unspecified else f"[{host}]" if address.version == 6 else host
        progress.info("The console is at http://%s:%d/, and the API under /api/v1", shown, port)
        if open_console:
            # Whoever can start the service can read the workspace, and so could give themselves any token.
            code = app.state.gatekeeper.invite(Caller(getpass.getuser(), frozenset(Role)))
            progress.info("This link signs you in, once: %s", link := f"http://{shown}:{port}/welcome/{code}")
            asyncio.get_running_loop().run_in_executor(None, webbrowser.open, link)
        # No address is logged, and no proxy's word on who is calling is taken but as service.proxies allows.
        config = uvicorn.Config(
            app, log_level="error", access_log=False, proxy_headers=False, server_header=False, lifespan="off"
        )
        await _Server(config).serve([listener])

    return front
