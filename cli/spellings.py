"""`rescind request spellings`."""

from typing import Annotated

import typer

from ..domain.errors import InputError
from ..domain.requests import id_ranges
from .options import AsJson, Reason, workspace_of
from .output import say, say_hint, say_json, say_table


def spellings(
    context: typer.Context,
    request: Annotated[str, typer.Argument(metavar="ID")],
    file: Annotated[bool, typer.Option("--file", help="They are the same person: file a request for each.")] = False,
    another_person: Annotated[bool, typer.Option("--another-person", help="Record that they are not.")] = False,
    reason: Reason = None,
    as_json: AsJson = False,
) -> None:
    """Show the stored ids that are nearly a request's. Settles whose they are."""
    from ..service.near_spellings import file_near_spellings, near_spellings_of, record_another_person

    if file and another_person:
        raise InputError(
            "Give --file or --another-person. If they differ, file the right ones with `request add` first."
        )
    workspace = workspace_of(context)
    kind, found = near_spellings_of(workspace, request)
    filed = [entry.request.id for entry in file_near_spellings(workspace, request)] if file else []
    if another_person:
        record_another_person(workspace, request, reason)
    if as_json:
        return say_json({"spellings": [{"id": value, "records": n} for value, n in found.items()], "filed": filed})
    if file or another_person:
        return say_hint(f"Filed {id_ranges(filed)}. Next: `rescind erase`." if file else "Recorded as another person.")
    if not found:
        return say("No near spelling is left to settle.")
    say_table([kind, "records"], found.items())
    return say("", "If that is the same person, run this again with --file. If not, with --another-person.")
