"""`rescind verify`."""

import typer

from .options import AsJson, workspace_of
from .output import say, say_json
from .progress import working


def verify(context: typer.Context, as_json: AsJson = False) -> None:
    """Search every store for erased data. Checks the receipts and MLflow's aliases too. Exits 1 on any error."""
    workspace = workspace_of(context)
    with working(workspace.log_file):
        from ..flows.verify import verify

        checks = verify(workspace.root)
    errors = [error for found in checks.values() for error in found]
    if as_json:
        say_json({"ok": not errors, "faults": errors, "checks": checks})
    else:
        for name, found in checks.items():
            say(f"{name}: {'FAILED' if found else 'ok'}", *(f"  {error}" for error in found))
        say("", "Not searched: your source file, backups, exported models and copies of the workspace.")
    if errors:
        raise typer.Exit(1)
