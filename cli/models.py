"""`rescind train` and `predict`."""

import csv
import json
import re
import sys
from pathlib import Path
from typing import Annotated, Any

import typer

from .options import AsJson, workspace_of
from .output import say_json
from .versions import say_trained
from .working import running_flow, working

_FORMULA = re.compile(r"[=@\t\r]|[+-](?!\d*\.?\d*$)")


def train(context: typer.Context, as_json: AsJson = False) -> None:
    """Train a model from scratch and register it. Records under a request are left out."""
    with running_flow(workspace := workspace_of(context)):
        from ..flows.train import train

        version = train(workspace.root).to_json()
    return say_json(version) if as_json else say_trained(version)


def predict(
    context: typer.Context,
    file: Annotated[Path, typer.Argument(help="A table like the training data, an image, a clip or a folder.")],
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
