"""Erase all open requests as one batch."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from prefect import flow

from ..algorithms.unlearning.registry import AUTO, configured
from ..backends.params_file import read_params
from ..backends.workspace import Workspace
from ..domain.errors import InputError
from ..domain.params.timing import AT_ONCE
from ..domain.requests import Request, RequestState
from ..domain.versions import Version
from ..tasks.choosing import choose_method, needs_new_model
from ..tasks.ingesting import check_settings_unchanged
from ..tasks.promoting import record_model, settle
from ..tasks.purging import purge_data, stage_retained
from ..tasks.resolving import Batch, commit_without_model, mark_unmatched, resolve_requests
from ..tasks.run import Run
from ..tasks.unlearning import audit_and_judge, unlearn
from ..tasks.versions import register
from .services import Folder, services


@dataclass(frozen=True)
class Erased:
    requests: Sequence[Request] = ()
    """All that were open or waiting, as they stand now."""
    version: Version | None = None
    """The version made, if one was."""
    deferred: Sequence[str] = ()
    """Requests that stay open because they share records with a held one."""


@dataclass(frozen=True)
class Preview:
    batch: Batch
    method: str | None
    notes: Sequence[str] = ()


def erase(folder: Folder, method: str | None = None, overrides: Mapping[str, Any] | None = None) -> Erased:
    """Run the flow on the workspace's own servers. `overrides` are params by dotted key, for this run only."""
    workspace = _checked(folder, method, overrides)
    if not workspace.ledger.requests(RequestState.OPEN, RequestState.DATA_ERASED):
        return Erased()
    with services(folder, overrides) as root:
        return erase_flow(root, method, dict(overrides or {}))


@flow(name="erase", persist_result=False)
def erase_flow(workspace: str, method: str | None = None, overrides: dict[str, Any] | None = None) -> Erased:
    with Run.open(workspace, overrides) as run:
        pending = {request.id for request in run.ledger.requests(RequestState.OPEN, RequestState.DATA_ERASED)}
        if unfinished := [request for request in run.ledger.requests() if request.under_way]:
            stage_retained(run, {request.selector for request in unfinished})
            purge_data(run, unfinished)
        if unfinished or run.ledger.requests(RequestState.DATA_ERASED):
            settle(run)

        batch, name, version = resolve_requests(run), method or run.params.erase.method, None
        if needs_new_model(batch, name):
            choice = choose_method(run, batch, name)
            staged = stage_retained(run, batch.selectors)
            version = register(run, audit_and_judge(run, batch, staged, unlearn(run, choice)), batch.records)
        elif batch.erasing:
            stage_retained(run, batch.selectors)
            commit_without_model(run, batch)
        if batch.erasing:
            purge_data(run, batch.erasing)
        settle(run)
        mark_unmatched(run, batch)
        record_model(run, f"Register version {version.number}" if version else "Finish an erasure")

        requests = [request for request in run.ledger.requests() if request.id in pending | batch.records.keys()]
        return Erased(requests, version and run.ledger.version(version.number), [one.id for one in batch.deferred])


def preview(folder: Folder, method: str | None = None, overrides: Mapping[str, Any] | None = None) -> Preview:
    """What `erase` would do. Changes nothing, and starts no server."""
    workspace = _checked(folder, method, overrides)
    with Run.open(str(workspace.root), {**(overrides or {}), "pool.backend": "local"}) as run:
        batch, name = resolve_requests.fn(run), method or run.params.erase.method
        if not needs_new_model(batch, name):
            return Preview(batch, None)
        choice = choose_method.fn(run, batch, name)
        return Preview(batch, choice.method.name, choice.notes)


def _checked(folder: Folder, method: str | None, overrides: Mapping[str, Any] | None) -> Workspace:
    workspace = Workspace.open(folder)
    params = read_params(workspace.params_file, overrides)
    for key in overrides or ():
        if key.split(".")[0] not in AT_ONCE:
            raise InputError(
                f"{key} cannot be set for an erasure, which keeps the params that the model was trained with. "
                "Change it in params.yaml and run `rescind train`."
            )
    if method not in (None, AUTO):
        configured(method, params)
    if workspace.ledger.requests():
        check_settings_unchanged(workspace, params)
    return workspace
