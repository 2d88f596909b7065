"""`rescind train`, `promote`, `reject` and `predict`."""

import csv
import json
import re
import sys
from pathlib import Path
from typing import Annotated, Any

import typer

from ..domain.requests import RequestState, id_ranges
from .options import AsJson, Reason, workspace_of
from .output import complain, say, say_json
from .versions import utility_line
from .working import running_flow, working

VersionNumber = Annotated[int, typer.Argument(metavar="VERSION")]
_FORMULA = re.compile(r"[=@\t\r]|[+-](?!\d*\.?\d*$)")


def train(context: typer.Context, as_json: AsJson = False) -> None:
    """Train a model from scratch and register it. Records under a request are left out."""
    with running_flow(workspace := workspace_of(context)):
        from ..flows.train import train

        version = train(workspace.root).to_json()
    for warning in version["warnings"]:
        complain(warning)
    if as_json:
        return say_json(version)
    return say(f"Registered version {version['version']} as {version['status']}; {utility_line(version)}.")


def promote(context: typer.Context, version: VersionNumber, reason: Reason = None, as_json: AsJson = False) -> None:
    """Make a version the champion. Versions that saw the erased data are deleted."""
    workspace = workspace_of(context)
    waiting = workspace.ledger.requests(RequestState.DATA_ERASED)
    with working(workspace.log_file):
        from ..flows.review import promote

        promoted = promote(workspace.root, version, reason)
    if as_json:
        return say_json(promoted.to_json())
    closed = f" Closed {id_ranges(request.id for request in waiting)}." if waiting else ""
    claim = f"guarantee: {promoted.guarantee.kind}; verdict: {promoted.verdict}"
    return say(f"Version {version} is the champion ({claim}).{closed}")


def reject(context: typer.Context, version: VersionNumber, reason: Reason = None, as_json: AsJson = False) -> None:
    """Turn down the challenger and delete its weights."""
    workspace = workspace_of(context)
    with working(workspace.log_file):
        from ..flows.review import reject

        rejected = reject(workspace.root, version, reason)
    if as_json:
        return say_json(rejected.to_json())
    waiting = f" Run `rescind erase` to retrain for {id_ranges(rejected.requests)}." if rejected.requests else ""
    return say(f"Version {version} is rejected and its weights are deleted.{waiting}")


def predict(
    context: typer.Context,
    file: Annotated[Path, typer.Argument(help="A table with the training data's columns, an image or a folder.")],
    version: Annotated[int | None, typer.Option(help="By default the champion.")] = None,
    as_json: AsJson = False,
) -> None:
    """Print predictions as CSV."""
    workspace = workspace_of(context)
    # No log: a message may quote the input, which the workspace must not keep.
    with working(None):
        from ..flows.predict import predict

        table = predict(workspace.root, file, version)
    if as_json:
        return say_json(table.to_pylist())
    writer = csv.writer(sys.stdout, lineterminator="\n")
    writer.writerow(table.column_names)
    return writer.writerows(
        map(_csv_cell, row.values()) for batch in table.to_batches(4096) for row in batch.to_pylist()
    )


def _csv_cell(value: Any) -> Any:
    """Text that a spreadsheet would run as a formula gets a leading apostrophe."""
    if isinstance(value, list):
        return json.dumps(value)
    return f"'{value}" if isinstance(value, str) and _FORMULA.match(value) else value
