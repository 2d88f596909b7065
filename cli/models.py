"""`rescind train` and `predict`."""

from pathlib import Path
from typing import Annotated

import typer

from .options import AsJson, Encoding, Settings, workspace_of
from .output import say_csv, say_json
from .progress import running_flow, working
from .versions import say_trained


def train(context: typer.Context, settings: Settings = None, as_json: AsJson = False) -> None:
    """Train a model from scratch and register it. Records under a request are left out."""
    from ..backends.params_file import parse_settings

    overrides = parse_settings(settings or ())
    with running_flow(workspace := workspace_of(context), overrides):
        from ..flows.train import train

        version = train(workspace.root, overrides=overrides).shown()
    return say_json(version) if as_json else say_trained(version)


def predict(
    context: typer.Context,
    file: Annotated[Path, typer.Argument(help="A table like the training data, an image, a clip or a folder.")],
    version: Annotated[int | None, typer.Option(help="By default the champion.")] = None,
    encoding: Encoding = None,
    as_json: AsJson = False,
) -> None:
    """Print predictions as CSV."""
    workspace = workspace_of(context)
    # No log: a message may quote the input, which the workspace must not keep.
    with working(None):
        from ..flows.predict import predict

        table = predict(workspace.root, file, version, encoding)
    if as_json:
        return say_json(table.to_pylist())
    rows = (row.values() for batch in table.to_batches(4096) for row in batch.to_pylist())
    return say_csv(table.column_names, rows)
