"""Make a workspace, and run dvc.yaml's data stages."""

import shutil
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from ..algorithms.unlearning.registry import prepared_methods
from ..backends import versioning
from ..backends.params_file import read_params, render_params
from ..backends.site_files import save_roster
from ..backends.user_paths import with_absolute_paths
from ..backends.workspace import Workspace
from ..domain import schema
from ..domain.errors import InputError, RescindError, RunFailed
from ..domain.params import Params
from ..domain.params.data import AT_SITES, BUNDLED_DIGITS
from ..domain.params.idle import idle_settings
from ..domain.params.parser import overridden, parse
from ..domain.progress import progress
from ..domain.sites import Role, Roster
from ..domain.task_kinds import CLASSIFY, Trait
from ..tasks.data.defaults import until_the_head_is_chosen, with_suitable_aim, with_suitable_head, with_suitable_metric
from ..tasks.data.ingest import Ingested, ingest_again, read_and_validate, store, validate_stored
from .services import Folder

_OWN_PATHS = (".rescind", ".dvc", "params.yaml", "dvc.yaml", "dvc.lock", "data/shards", "mlflow.db", "mlruns", "inbox")


def init(
    folder: Folder, data: Folder, task: str = CLASSIFY.name, overrides: Mapping[str, Any] | None = None
) -> Workspace:
    """`overrides` are params by dotted key. A failure leaves nothing behind, unless only the push failed."""
    return init_and_report(folder, data, task, overrides)[0]


def init_and_report(
    folder: Folder, data: Folder, task: str, overrides: Mapping[str, Any] | None
) -> tuple[Workspace, Sequence[str]]:
    """Like `init`, and it returns the warnings about how the data was read."""
    workspace, overrides = unused_workspace(folder), overrides or {}
    given = {"task": task, "data": {"source": str(data)}}
    settings = until_the_head_is_chosen(overrides)
    params = anchored(parse(Params, overridden(given, settings)))
    if params.imports_model:
        # The model may have been trained on any row, so one that is drawn into the hold-out is no non-member.
        undrawn = {"data.splits.holdout": 0, "data.splits.public": 0}
        params = anchored(parse(Params, overridden(overridden(given, undrawn), settings)))
    prepared_methods(params)
    ingested = read_and_validate(params, Path.cwd())
    roles = ingested.ingestion.roles
    raw_pixels = params.has(Trait.HEAD) and (
        params.model.head == "cnn" or bool(params.model.factory and params.model.image_size)
    )
    raw_media = schema.AUDIO in roles or (schema.IMAGE in roles and schema.IMAGE_EMBEDDING not in roles)
    if raw_media and "model.backbone" not in overrides:
        params = replace(params, model=replace(params.model, backbone=None if raw_pixels else params.kind.backbone))
    params = with_suitable_aim(with_suitable_head(params, roles, overrides), ingested.records, overrides)
    params = with_suitable_metric(params, ingested.records, overrides)
    make_workspace(workspace, params, ingested)
    return workspace, [*ingested.warnings, *idle_settings(params, roles)]


def unused_workspace(folder: Folder) -> Workspace:
    workspace = Workspace(Path(folder).resolve())
    if workspace.root.is_file() or any((workspace.root / name).exists() for name in _OWN_PATHS):
        raise InputError(
            f"{workspace.root} already holds a workspace, or files of the same names. Choose a new folder."
        )
    return workspace


def make_workspace(
    workspace: Workspace, params: Params, ingested: Ingested, role: Role = Role.WHOLE, key: str | None = None
) -> None:
    progress.info("Writing the shards and versioning them")
    existed = set(workspace.root.iterdir()) if workspace.root.exists() else None
    try:
        workspace.create(commits=True, servers=params.servers, role=role, key=key)
        if role is Role.COORDINATOR:
            save_roster(workspace, Roster())
        workspace.params_file.write_text(render_params(params), encoding="utf-8")
        store(workspace, ingested)
        versioning.start_versioning(workspace)
        versioning.record(workspace, ("ingest", "validate"), "Ingest the data")
    except BaseException:
        _undo(workspace, existed)
        raise
    # Only now, since a failure could not take back what had been pushed.
    try:
        versioning.push(workspace)
    except RescindError as error:
        raise RunFailed(f"{error} The workspace is made, and `rescind train` will push its data.") from error


def ingest_stage(folder: Folder) -> None:
    """In a folder that has only dvc.yaml and params.yaml, such as Rescind's checkout, it makes the workspace too."""
    workspace = Workspace(Path(folder).resolve())
    params = read_params(workspace.params_file)
    if not workspace.exists:
        if (workspace.root / "dvc.lock").exists() or any(workspace.shards.glob("*")):
            raise InputError(
                f"{workspace.private} is missing. It holds the ledger, without which erased records would be ingested "
                "again. Restore it from a backup, or make a new workspace with `rescind init`."
            )
        workspace.create(commits=False, servers=params.servers)
    with Workspace.open(folder).locked():
        ingest_again(workspace, params)


def validate_stage(folder: Folder) -> None:
    workspace = Workspace.open(folder)
    with workspace.locked():
        validate_stored(workspace, read_params(workspace.params_file))


def anchored(params: Params) -> Params:
    """The params with absolute paths, since later commands run elsewhere."""
    data, backbone = params.data, params.model.backbone
    source = data.source if data.source in (BUNDLED_DIGITS, AT_SITES) else str(Path(data.source).absolute())
    data = replace(data, source=source, media_folder=data.media_folder and str(Path(data.media_folder).absolute()))
    backbone = str(Path(backbone).absolute()) if backbone and Path(backbone).is_dir() else backbone
    return with_absolute_paths(replace(params, data=data, model=replace(params.model, backbone=backbone)), Path.cwd())


def _undo(workspace: Workspace, existed: set[Path] | None) -> None:
    made = [workspace.root] if existed is None else [workspace.shards, *set(workspace.root.iterdir()) - existed]
    for path in made:
        shutil.rmtree(path) if path.is_dir() else path.unlink(missing_ok=True)
