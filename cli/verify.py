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
        from ..service.aliases import made_in_mlflow

        checks, notes = verify(workspace.root), made_in_mlflow(workspace)
    errors = [error for found in checks.values() for error in found]
    if as_json:
        say_json({"ok": not errors, "faults": errors, "checks": checks, "notes": notes})
    else:
        for name, found in checks.items():
            say(f"{name}: {'FAILED' if found else 'ok'}", *(f"  {error}" for error in found))
        say("", *notes, "This did not search your source file, backups, exported models or copies of the workspace.")
    if errors:
        raise typer.Exit(1)
