"""`rescind init` and `ingest`, and the stages that dvc.yaml runs."""

import os
import shlex
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Literal

import typer

from ..domain import schema
from ..domain.errors import InputError
from ..domain.task_kinds import CLASSIFY
from .options import AsJson, Encoding, Settings, workspace_of
from .output import complain, counted, inputs_line, say, say_json
from .progress import running_flow, working
from .versions import say_trained

_CLIENTS_DRAWN = (
    "The clients were drawn at random. "
    "If a column names them, make the workspace again with --set data.columns.client=NAME."
)


def init(
    context: typer.Context,
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="Where to make the workspace.")],
    data: Annotated[
        str | None, typer.Option(metavar="PATH", help="A table, a caption file or a folder of images.")
    ] = None,
    task: Annotated[str, typer.Option(help="classify, regress, retrieve, transcribe or a plug-in's.")] = CLASSIFY.name,
    settings: Settings = None,
    sites: Annotated[
        bool, typer.Option("--sites", help="Make a coordinator, whose sites keep their own data. Any --data is public.")
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Make a workspace from your data. Validates it, and stores it as one shard for each client.

    Say what your columns are with --set data.columns.ROLE=NAME, where ROLE is label, subject (the person), client (the
    site) or id. In a table to classify, all others are features, unless you --set 'data.ignore=[name, notes]'.
    """
    from ..backends.params_file import parse_settings
    from ..service.status import data_summary

    if sites:
        with working(None):
            from ..flows.sites import init_coordinator

            workspace = init_coordinator(context.obj / folder, data, task, parse_settings(settings or ()))
        following = f"Next: rescind -C {shlex.quote(str(context.obj / folder))} site invite invitation.json"
        return (
            say_json({"workspace": str(workspace.root)})
            if as_json
            else say(f"Made the coordinator {workspace.root}.", following)
        )
    if data is None:
        raise InputError("Give your data with --data PATH, or make a coordinator with --sites.")
    with working(None):
        from ..flows.init import init_and_report

        workspace, warnings = init_and_report(context.obj / folder, data, task, parse_settings(settings or ()))
    report = data_summary(workspace)
    report["warnings"] += warnings
    for warning in report["warnings"]:
        complain(warning)
    if as_json:
        return say_json(report)
    splits = ", ".join(f"{count:,} {split}" for split, count in report["records"].items())
    return say(
        f"Stored {counted(sum(report['records'].values()), 'record')} ({splits}) "
        f"for {counted(report['clients'], 'client')} in {workspace.root}.",
        *inputs_line(report["features"]),
        *[_CLIENTS_DRAWN] * (schema.CLIENT not in report["roles"]),
        f"Next: rescind -C {shlex.quote(str(context.obj / folder))} train",
    )


def stage(context: typer.Context, name: Literal["ingest", "validate", "train"]) -> None:
    """Run one stage of dvc.yaml."""
    # `dvc exp run` sets this variable, and `dvc repro` does not.
    if name == "train" and "DVC_EXP_BASELINE_REV" in os.environ:
        with running_flow(workspace := workspace_of(context)):
            from ..flows.train import experiment

            experiment(workspace.root)
        return say("The experiment is measured, and no model was kept. `rescind train` registers one with its params.")
    if name == "train":
        with running_flow(workspace := workspace_of(context)):
            from ..flows.train import train

            version = train(workspace.root, record=False)
        return say(f"Registered version {version.number} as {version.status}.")
    with working(None):
        from ..flows.init import ingest_stage, validate_stage

        return {"ingest": ingest_stage, "validate": validate_stage}[name](context.obj)


def ingest(
    context: typer.Context,
    data: Annotated[Path, typer.Argument(metavar="PATH", help="A table or folder with the stored data's columns.")],
    rounds: Annotated[int | None, typer.Option(min=1, help="By default a third of federation.rounds.")] = None,
    encoding: Encoding = None,
    as_json: AsJson = False,
) -> None:
    """Add records, and train on from the champion. Records under a request are kept out."""
    workspace = workspace_of(context)
    with working(workspace.log_file):
        from ..flows.ingest import ingest

        done = ingest(workspace.root, data, rounds, encoding)
    added, version = done.added, done.version and done.version.shown()
    for warning in added.warnings:
        complain(warning)
    if as_json:
        return say_json({**asdict(added), "version": version})
    say(f"Added {counted(added.records, 'record')}.")
    if added.kept_out:
        say(f"Left out {counted(added.kept_out, 'record')} that a deletion request covers.")
    if added.already_stored:
        say(f"Skipped {counted(added.already_stored, 'record')} that the workspace already has.")
    return say_trained(version) if version else None
