"""`rescind request copies`."""

from typing import Annotated

import typer

from .options import AsJson, workspace_of
from .output import say, say_hint, say_json, say_table


def copies(
    context: typer.Context, request: Annotated[str, typer.Argument(metavar="ID")], as_json: AsJson = False
) -> None:
    """Name the records that still hold a copy of an erased file. Only identical files are found."""
    from ..service.copies import COLUMNS, stored_copies

    rows = stored_copies(workspace_of(context), request)
    if as_json:
        return say_json(rows)
    if not rows:
        return say("None is stored that its purge found.")
    say_table(COLUMNS, [list(row.values()) for row in rows])
    return say_hint("\nTo erase one too: `rescind request add --record ID`.")
