"""`rescind review` and `ui`."""

import sys
import time
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Annotated

import typer

from ..domain.progress import progress
from .options import AsJson, workspace_of
from .output import say, say_json, say_table
from .progress import working

Port = Annotated[int, typer.Option(min=0, max=65535, show_default=False, help="By default any free one.")]


def review(
    context: typer.Context,
    version: Annotated[
        int | None, typer.Argument(metavar="[VERSION]", help="By default the challenger, else the champion.")
    ] = None,
    out: Annotated[Path | None, typer.Option(metavar="FILE", help="Put a copy here.")] = None,
    as_json: AsJson = False,
) -> None:
    """Write a version's review as one HTML page, and log it to MLflow."""
    workspace = workspace_of(context)
    with working(workspace.log_file):
        from ..service.review_pages import review_version

        found, page = review_version(workspace, version, out)
    if as_json:
        facts = {"status": found.status, "guarantee": found.guarantee.kind, "verdict": found.shown_verdict}
        return say_json({"version": found.number, **facts, "path": str(page.absolute())})
    return say(f"The review of version {found.number} ({found.status}) is in {page}")


def ui(context: typer.Context, mlflow_port: Port = 0, prefect_port: Port = 0, as_json: AsJson = False) -> None:
    """Serve MLflow's and Prefect's pages on 127.0.0.1, until Ctrl-C."""
    workspace = workspace_of(context)
    with suppress(KeyboardInterrupt), ExitStack() as stack:
        with working(workspace.log_file):
            progress.info("Starting MLflow and Prefect")
            from ..backends.web_uis import web_uis

            pages = stack.enter_context(web_uis(workspace, mlflow_port, prefect_port))
        servers = [page.server for page in pages if page.server]
        if as_json:
            say_json({page.name.lower(): page.link for page in pages})
        else:
            say_table([], [(page.name, page.link) for page in pages])
            say("", "Each link to a page served here holds its password. Press Ctrl-C to stop." * bool(servers))
        sys.stdout.flush()
        while servers:
            time.sleep(1)
            for server in servers:
                server.check_running()
