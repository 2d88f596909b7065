"""`rescind serve`."""

import socket
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Annotated

import typer

from ..domain.errors import InputError
from .progress import working


def serve(
    context: typer.Context,
    port: Annotated[
        int | None, typer.Option(min=0, max=65535, help="Serve the API and the console here too. 0: any free one.")
    ] = None,
    host: Annotated[str, typer.Option(help="The address to listen on. Put TLS in front of any other.")] = "127.0.0.1",
    folders: Annotated[
        list[Path] | None, typer.Option("--workspace", metavar="DIR", help="One more to serve. Repeatable.")
    ] = None,
    open_console: Annotated[
        bool, typer.Option("--open", help="Open the console in a browser, signed in as you.")
    ] = False,
) -> None:
    """Erase on a schedule and read the inbox, until Ctrl-C. With --port, serve the HTTP API and the console too."""
    from ..backends.workspace import Workspace

    named = [*(folders or ())]
    own = [context.obj] if not named or Workspace(context.obj).exists else []
    home, *others = dict.fromkeys(Workspace.open(folder).root for folder in (*own, *named))
    if port is None and not open_console and host != "127.0.0.1":
        raise InputError("--host needs --port.")
    with suppress(KeyboardInterrupt), ExitStack() as stack:
        listener = None if port is None and not open_console else stack.enter_context(_listening(host, port or 0))
        stack.enter_context(working(Workspace(home).log_file))
        from ..flows.serve import serve
        from ..web.server import front_on

        serve(home, others, listener and front_on(listener, open_console=open_console))


def _listening(host: str, port: int) -> socket.socket:
    """Before the libraries load, so that a port that is taken is reported at once."""
    try:
        return socket.create_server(
            (host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET, backlog=512
        )
    except OSError as error:
        raise InputError(f"Rescind cannot listen on {host}, port {port}. Choose another. {error.strerror}") from None
