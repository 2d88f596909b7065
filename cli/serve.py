"""`rescind serve`."""

from contextlib import suppress

import typer

from .options import workspace_of
from .progress import working


def serve(context: typer.Context) -> None:
    """Erase on a schedule, until Ctrl-C. Also erases when a due date is near, and files what arrives in the inbox."""
    workspace = workspace_of(context)
    with suppress(KeyboardInterrupt), working(workspace.log_file):
        from ..flows.serve import serve

        serve(workspace.root)
