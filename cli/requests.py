"""`rescind request ...`."""

import sys
from datetime import date
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from ..domain.dates import parse_date
from ..domain.deadlines import Regime
from ..domain.goals import Goal
from ..domain.requests import PENDING_STATES, RequestKind, id_ranges
from .options import AsJson, Classes, Clients, Encoding, GoalOption, Reason, Records, Subjects, targets, workspace_of
from .output import complain, counted, say, say_json, say_table
from .versions import say_versions

if TYPE_CHECKING:
    from ..backends.workspace import Workspace
    from ..service.requests import Filed

app = typer.Typer(help="File and manage deletion requests.", no_args_is_help=True, rich_markup_mode=None)

RequestId = Annotated[str, typer.Argument(metavar="ID", help="Such as R1.")]
_SPELLINGS_SHOWN = 5
_LISTED = ("id", "kind", "shown", "state", "received", "due", "records", "method", "guarantee", "model_version")


@app.command()
def add(
    context: typer.Context,
    subjects: Subjects = None,
    clients: Clients = None,
    classes: Classes = None,
    records: Records = None,
    received: Annotated[str | None, typer.Option(metavar="DATE", help="Such as 2026-03-02. By default today.")] = None,
    regime: Annotated[Regime, typer.Option(case_sensitive=False, help="Sets the due date.")] = Regime.GDPR,
    goal: GoalOption = None,
    reference: Annotated[str | None, typer.Option(metavar="TEXT", help="A ticket or case number to keep.")] = None,
    as_json: AsJson = False,
) -> None:
    """File a request. From now on its records are left out of all training."""
    from ..service.requests import DeletionRequest, file_requests

    workspace, day = workspace_of(context), date.today() if received is None else parse_date(received)
    wanted = targets(subjects, clients, classes, records)
    asked = [DeletionRequest(kind, value, day, regime, goal or Goal.MATCH_RETRAIN, reference) for kind, value in wanted]
    filed = file_requests(workspace, asked)
    _warn(workspace, filed, goal)
    if as_json:
        from ..service.lineage import request_rows

        rows = request_rows(workspace.ledger, [entry.request for entry in filed])
        return say_json(rows[0] if len(rows) == 1 else rows)
    for entry in filed:
        request, verb = entry.request, "Filed" if entry.is_new else "Already filed:"
        say(f"{verb} {request.id} ({request.kind} {request.shown}), which is {request.state} and due on {request.due}.")
    return None


@app.command("import")
def import_file(
    context: typer.Context,
    file: Annotated[Path, typer.Argument(help="A table with kind and value, and optionally received, regime, goal.")],
    encoding: Encoding = None,
    as_json: AsJson = False,
) -> None:
    """File every request in a table, or none."""
    from ..service.lineage import request_rows
    from ..service.request_files import import_requests

    workspace = workspace_of(context)
    filed = import_requests(workspace, file, encoding=encoding)
    _warn(workspace, filed)
    if as_json:
        return say_json(request_rows(workspace.ledger, [entry.request for entry in filed]))
    for kind in RequestKind:
        if new := [entry.request.id for entry in filed if entry.is_new and entry.request.kind is kind]:
            say(f"Filed {counted(len(new), f'{kind} request')}: {id_ranges(new)}.")
    if repeats := sum(not entry.is_new for entry in filed):
        say(f"Skipped {counted(repeats, 'request')} that had been filed before.")
    return say(f"The file {file} still holds the ids, so delete it when you no longer need it.")


@app.command("list")
def list_requests(context: typer.Context, as_json: AsJson = False) -> None:
    """List all requests."""
    from ..service.lineage import request_rows
    from ..service.near_misses import hint_lines, hints

    ledger = workspace_of(context).ledger
    rows = request_rows(ledger)
    if as_json:
        return say_json(rows)
    for line in hint_lines(hints(ledger)):
        complain(line)
    return say_requests(rows) if rows else say("No request has been filed.")


@app.command()
def show(context: typer.Context, request_id: RequestId, as_json: AsJson = False) -> None:
    """Show a request, its history and its model versions."""
    from ..service.lineage import request_lineage

    found = request_lineage(workspace_of(context).ledger, request_id)
    if as_json:
        return say_json(found)
    say_table([], [(key, value) for key, value in found.items() if not isinstance(value, list)])
    say("")
    events = [
        (event["at"], event["what"], event["detail"].get("version"), event["detail"].get("reason"))
        for event in found["events"]
    ]
    say_table(["when", "what", "version", "reason"], events)
    if found["versions"]:
        say("")
        say_versions(found["versions"])
    return None


def _changing(name: str, description: str) -> None:
    @app.command(name, help=description)
    def change(context: typer.Context, request_id: RequestId, reason: Reason = None, as_json: AsJson = False) -> None:
        from ..service import requests
        from ..service.lineage import request_rows

        workspace = workspace_of(context)
        request = getattr(requests, name)(workspace, request_id, reason)
        if as_json:
            return say_json(request_rows(workspace.ledger, [request])[0])
        due = f", and due on {request.due}" * (request.state in PENDING_STATES)
        return say(f"{request.id} is {request.state}{due}.")


_changing("extend", "Extend the due date, once. It becomes three months (GDPR) or 90 days (CCPA) after receipt.")
_changing("hold", "Keep a request's data, for example for a legal claim. It stays out of training.")
_changing("release", "End a hold, so that the next `erase` serves the request.")
_changing("refuse", "Refuse a request. Its records may be used again.")


def say_requests(rows: list[dict[str, Any]]) -> None:
    marked = [{**row, "due": f"{row['due']} (overdue)" if row["overdue"] else row["due"]} for row in rows]
    say_table([key.removeprefix("model_") for key in _LISTED], [[row[key] for key in _LISTED] for row in marked])


def _warn(workspace: "Workspace", filed: "list[Filed]", goal: Goal | None = None) -> None:
    from ..service.filing_warnings import filing_warnings

    for warning in filing_warnings(workspace, filed, goal):
        complain(warning)
    # Anything but a terminal may be a log, which must not get an identity.
    if sys.stderr.isatty():
        for request_id, miss in {entry.request.id: entry.near_miss for entry in filed if entry.near_miss}.items():
            complain(", ".join(map(repr, miss.stored[:_SPELLINGS_SHOWN])), f"Stored, and like {request_id}")
