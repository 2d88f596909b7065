"""`rescind nodes`."""

from dataclasses import asdict
from typing import Annotated

import typer

from .options import AsJson, workspace_of
from .output import say, say_json, say_table

Gone = Annotated[str | None, typer.Option(metavar="TOKEN", help="Stop waiting for this one. Later receipts say so.")]


def nodes(context: typer.Context, gone: Gone = None, as_json: AsJson = False) -> None:
    """List the Ray nodes that have cached features. A purge must reach them all."""
    from ..service.nodes import declare_gone

    ledger = workspace_of(context).ledger
    if gone is not None:
        declare_gone(ledger, gone)
    listed = ledger.cache_nodes()
    if as_json:
        return say_json(list(map(asdict, listed)))
    rows = [(node.token, node.host, node.folder, "gone" if node.is_gone else "in use") for node in listed]
    return say_table(["token", "host", "folder", "state"], rows) if rows else say("No node has cached features.")
