"""`rescind serve`."""

from contextlib import suppress

import typer

from .options import workspace_of
from .working import working


def serve(context: typer.Context) -> None:
    """Erase on a schedule and when a due date is near, and file what arrives in the inbox, until Ctrl-C."""
    workspace = workspace_of(context)
    with suppress(KeyboardInterrupt), working(workspace.log_file):
        from ..flows.serve import serve

        serve(workspace.root)
