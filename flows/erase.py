"""Erase all open requests as one batch."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from prefect import flow

from ..algorithms.unlearning.registry import AUTO, configured
from ..backends.params_file import read_params
from ..backends.versioning import was_interrupted
from ..backends.workspace import Workspace
from ..domain.attempts import Attempt
from ..domain.audits import Audit
from ..domain.errors import InputError
from ..domain.gate import Verdict
from ..domain.params.timing import AT_ONCE
from ..domain.requests import Request, RequestState
from ..domain.versions import Version
from ..service.lineage import comparison_due, has_work
from ..service.review_pages import publish_review
from ..tasks.comparison.triggered import emit_due
from ..tasks.context import Run
from ..tasks.data.ingest import check_settings_unchanged
from ..tasks.erasure.choose import choose_methods, needs_new_model
from ..tasks.erasure.preview import Preview, preview_erasure
from ..tasks.erasure.reapply import erase_again
from ..tasks.erasure.resolve import Batch, awaits_final_decision, commit_without_model, mark_unmatched, resolve_requests
from ..tasks.erasure.unlearn import Escalated, escalate
from ..tasks.purge.purge import Staged, purge_data, stage_retained
from ..tasks.purge.verify import anything_is_back
from ..tasks.release.draft import draft, must_keep_the_data, record_failure
from ..tasks.release.promote import reconcile, record_model
from ..tasks.release.register import register
from .compare import triggered_compare_flow
from .services import Folder, services


@dataclass(frozen=True)
class Erased:
    requests: Sequence[Request] = ()
    """All that were open or waiting, as they stand now."""
    versions: Sequence[Version] = ()
    """Those made: one for each goal among the requests."""
    deferred: Sequence[str] = ()
    """Requests that stay open because they share records with a held one."""
    failed_attempts: Sequence[Attempt] = ()
    """Of a batch that failed the gate, and was left open with its data because no rebuild could serve it."""
    failed_audit: Audit | None = None
    offered: Version | None = None
    """The retrained challenger of a comparison that fell due."""
    erased_again: Sequence[str] | None = None
    """If anything that was erased before had come back: the requests whose records had."""
    unserved: Sequence[str] = ()
    """Requests that match records, and wait for another try or for a decision on the challenger."""

    @property
    def version(self) -> Version | None:
        return self.versions[-1] if self.versions else None

    @property
    def failed(self) -> bool:
        return bool(self.failed_attempts) or any(version.verdict is Verdict.FAIL for version in self.versions)


def erase(folder: Folder, method: str | None = None, overrides: Mapping[str, Any] | None = None) -> Erased:
    """Run the flow on the workspace's own servers. `overrides` are params by dotted key, for this run only."""
    workspace = _checked(folder, method, overrides)
    if not has_work(workspace, overrides):
        with Run.open(str(workspace.root), {"pool.backend": "local"}) as run:
            if not (was_interrupted(workspace) or anything_is_back(run)):
                return Erased()
    with services(folder, overrides) as root:
        return erase_flow(root, method, dict(overrides or {}))


@flow(name="erase", persist_result=False)
def erase_flow(workspace: str, method: str | None = None, overrides: dict[str, Any] | None = None) -> Erased:
    with Run.open(workspace, overrides) as run:
        ledger, name = run.ledger, method or run.params.erase.method
        pending = {request.id for request in ledger.requests(RequestState.OPEN, RequestState.DATA_ERASED)}
        earlier = {version.number for version in ledger.versions()}
        again = _finish_earlier_erasures(run)

        batch = resolve_requests(run)
        failure = _erase(run, batch, name)
        newest = ledger.newest_live()
        can_go_on = newest and newest.verdict is not Verdict.FAIL and not awaits_final_decision(newest)
        if batch.postponed and not failure and can_go_on:
            failure = _erase(run, batch := resolve_requests(run), name)

        requests = [request for request in ledger.requests() if request.id in pending | batch.records.keys()]
        unserved = [one.id for one in requests if one.state is RequestState.OPEN and batch.records.get(one.id)]
        made = [version for version in ledger.versions() if version.number not in earlier]
        if trigger := comparison_due(ledger, run.params):
            emit_due(run.workspace, trigger)
    attempts, audit = (failure.attempts, failure.best.audit) if failure else ((), None)
    offered = triggered_compare_flow(workspace, overrides) if trigger else None
    return Erased(requests, made, [one.id for one in batch.deferred], attempts, audit, offered, again, unserved)


def _finish_earlier_erasures(run: Run) -> list[str] | None:
    """Those that a crash cut short, and those that a restore undid."""
    if unfinished := [request for request in run.ledger.requests() if request.is_committed]:
        stage_retained(run, {request.selector for request in unfinished})
        purge_data(run, unfinished)
    again = erase_again(run) if anything_is_back(run) else None
    if unfinished or again is not None or run.ledger.requests(RequestState.DATA_ERASED):
        reconcile(run)
    return again


def _erase(run: Run, batch: Batch, method: str) -> Escalated | None:
    """Returns the attempts if they failed and nothing was changed."""
    version = None
    if needs_new_model(batch, method):
        choice = choose_methods(run, batch, method)
        staged = stage_retained(run, batch.selectors) if batch.erasing else Staged(run.shards.digest, [])
        escalated = escalate(run, batch, choice)
        if must_keep_the_data(batch, escalated):
            record_failure(run, batch, escalated)
            return escalated
        version = register(run, draft(run, batch, staged, choice.erasure, escalated), batch.records)
    elif batch.erasing:
        stage_retained(run, batch.selectors)
        commit_without_model(run, batch)
    if batch.erasing:
        purge_data(run, batch.erasing)
    reconcile(run)
    mark_unmatched(run, batch)
    record_model(run, f"Register version {version.number}" if version else "Finish an erasure")
    if newest := run.ledger.newest_live():
        publish_review(run.workspace, run.registry, newest)
    return None


def preview(folder: Folder, method: str | None = None, overrides: Mapping[str, Any] | None = None) -> Preview:
    """What `erase` would do. Changes nothing, and starts no server."""
    workspace = _checked(folder, method, overrides)
    with Run.open(str(workspace.root), {**(overrides or {}), "pool.backend": "local"}) as run:
        return preview_erasure(run, method or run.params.erase.method)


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
