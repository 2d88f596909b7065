"""`rescind request copies`."""

from typing import Annotated

import typer

from ..domain import schema
from ..domain.requests import COPIES_FOUND, RequestKind
from .options import AsJson, workspace_of
from .output import say, say_hint, say_json, say_table


def copies(
    context: typer.Context, request: Annotated[str, typer.Argument(metavar="ID")], as_json: AsJson = False
) -> None:
    """Name the records that still hold a copy of an erased file. Only identical files are found."""
    import pyarrow.parquet as pq

    workspace = workspace_of(context)
    events = workspace.ledger.events(workspace.ledger.request(request))
    found = [record for event in events if event.what == COPIES_FOUND for record in event.detail["records"]]
    columns, wanted = (
        [schema.ID, schema.SUBJECT, schema.CLIENT],
        [(schema.pseudonym_column(RequestKind.RECORD), "in", found)],
    )
    files = sorted(workspace.shards.glob("*.parquet"))
    rows = pq.read_table(files, columns=columns, filters=wanted).to_pylist() if found else []
    if as_json:
        return say_json(rows)
    if not rows:
        return say("None is stored that its purge found.")
    say_table(columns, [list(row.values()) for row in rows])
    return say_hint("\nTo erase one too: `rescind request add --record ID`.")
