"""Erase all open requests as one batch."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

from prefect import flow
from prefect.runtime import flow_run

from ..algorithms.unlearning.registry import AUTO, configured
from ..backends.params_file import read_params
from ..backends.prefect.story import note_failed_gate, show_failed_gate
from ..backends.versioning import was_interrupted
from ..backends.workspace import Workspace
from ..domain.attempts import Attempt
from ..domain.audits import Audit
from ..domain.batching import Batch, can_build_on, must_keep_data
from ..domain.errors import InputError, NotAtSites, RescindError, SiteFailed
from ..domain.gate import Verdict
from ..domain.params.timing import AT_ONCE
from ..domain.requests import Request, RequestState, id_ranges
from ..domain.snapshot import Snapshot
from ..domain.versions import Version
from ..service.failures import note_failure
from ..service.near_spellings import note_near_spellings
from ..service.spellings import file_other_spellings
from ..service.status import comparison_due, has_work
from ..tasks.comparison.before_purge import compare_with_retraining, wants_comparison
from ..tasks.comparison.triggered import emit_due
from ..tasks.context import Run
from ..tasks.data.ingest import check_settings_unchanged
from ..tasks.erasure.choose import needs_new_model
from ..tasks.erasure.commit import commit, mark_unmatched, record_failure
from ..tasks.erasure.preview import Preview, preview_erasure
from ..tasks.erasure.recover import recover
from ..tasks.erasure.resolve import resolve_requests
from ..tasks.erasure.unlearn import Escalated, unlearn_and_audit
from ..tasks.purge.purge import purge, stage_retained_data
from ..tasks.purge.verify import anything_is_back
from ..tasks.release.finish import finish_release
from ..tasks.release.summary import summarise_run
from .compare import triggered_compare_flow
from .services import Folder, services


@dataclass(frozen=True)
class Erased:
    requests: Sequence[Request] = ()
    """All that were open or waiting, as they stand now."""
    versions: Sequence[Version] = ()
    """The versions made: one for each goal among the requests."""
    deferred: Sequence[str] = ()
    """Requests that stay open because they share records with a held one."""
    failed_attempts: Sequence[Attempt] = ()
    """The attempts of a batch that failed the gate, and keeps its data because no retraining could serve it."""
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


@dataclass(frozen=True)
class BatchResult:
    batch: Batch
    failure: Escalated | None = None
    """The attempts, if they failed and nothing was changed."""


def erase(folder: Folder, method: str | None = None, overrides: Mapping[str, Any] | None = None) -> Erased:
    """Run the flow on the workspace's own servers. `overrides` are params by dotted key, for this run only."""
    workspace = _checked(folder, method, overrides)
    with workspace.locked():
        file_other_spellings(workspace)
    if not has_work(workspace, overrides):
        with Run.open(str(workspace.root), {"pool.backend": "local"}) as run:
            if not (was_interrupted(workspace) or anything_is_back(run)):
                return Erased()
    with services(folder, overrides) as root:
        try:
            return erase_flow(root, method, dict(overrides or {}))
        except (NotAtSites, SiteFailed) as error:
            # Someone else must act on these, and will not have seen this command's output.
            note_failure(workspace.ledger, error)
            raise


def _run_name() -> str:
    """Prefect calls it as the run starts."""
    with suppress(RescindError):
        waiting = Workspace.open(flow_run.parameters["workspace"]).ledger.requests(
            RequestState.OPEN, RequestState.DATA_ERASED
        )
        return f"Erase {id_ranges(request.id for request in waiting)[:80]}".strip()
    return "Erase"


@flow(name="erase", flow_run_name=_run_name, persist_result=False, on_completion=[show_failed_gate])
def erase_flow(workspace: str, method: str | None = None, overrides: dict[str, Any] | None = None) -> Erased:
    with Run.open(workspace, overrides) as run:
        file_other_spellings(run.workspace)
        note_near_spellings(run.workspace, run.remote.near_spellings if run.remote else None)
        before, method = run.ledger.snapshot(), method or run.params.erase.method
        erased_again = recover(run)
        result = erase_batch(run, resolve_requests(run), method)
        if result.batch.postponed and not result.failure and can_build_on(run.ledger.snapshot().newest_live):
            result = erase_batch(run, resolve_requests(run), method)
        erased = _summary(before, run.ledger.snapshot(), result)
        summarise_run("Erasure", erased.version, erased.requests)
        if erased.failed:
            note_failed_gate("No result passed the gate.")
        if run.residence:
            run.residence.note_all_in_order()
        if trigger := comparison_due(run.ledger, run.params):
            emit_due(run.workspace, trigger)
    offered = triggered_compare_flow(workspace, overrides) if trigger else None
    return replace(erased, offered=offered, erased_again=erased_again)


def erase_batch(run: Run, batch: Batch, method: str) -> BatchResult:
    retained = stage_retained_data(run, batch.erasing)
    candidate = unlearn_and_audit(run, batch, method) if needs_new_model(batch, method) else None
    if candidate and must_keep_data(batch, candidate.best.judgement.verdict):
        record_failure(run, batch, candidate)
        return BatchResult(batch, failure=candidate)

    if candidate and wants_comparison(run, batch, candidate):
        compare_with_retraining(run, batch, candidate)

    version = commit(run, batch, retained, candidate)  # the point of no return
    purge(run, retained)
    finish_release(run, f"Register version {version.number}" if version else "Finish an erasure")
    mark_unmatched(run, batch)
    return BatchResult(batch)


def preview(folder: Folder, method: str | None = None, overrides: Mapping[str, Any] | None = None) -> Preview:
    """What `erase` would do. Changes nothing, and starts no server."""
    workspace = _checked(folder, method, overrides)
    with Run.open(str(workspace.root), {**(overrides or {}), "pool.backend": "local"}, changes_nothing=True) as run:
        return preview_erasure(run, method or run.params.erase.method)


def _summary(before: Snapshot, after: Snapshot, result: BatchResult) -> Erased:
    batch, failure = result.batch, result.failure
    taken_up = {request.id for request in before.in_state(RequestState.OPEN, RequestState.DATA_ERASED)} | {
        *batch.records
    }
    return Erased(
        requests=[request for request in after.requests if request.id in taken_up],
        versions=[version for number, version in after.versions.items() if number not in before.versions],
        deferred=[request.id for request in batch.deferred],
        failed_attempts=failure.attempts if failure else (),
        failed_audit=failure.best.audit if failure else None,
        unserved=[request.id for request in after.in_state(RequestState.OPEN) if batch.records.get(request.id)],
    )


def _checked(folder: Folder, method: str | None, overrides: Mapping[str, Any] | None) -> Workspace:
    workspace = Workspace.open(folder)
    workspace.refuse_at_a_site()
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
