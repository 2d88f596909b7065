"""Promote or reject a version, retire those that saw erased data, and close the requests with their receipts."""

import shutil
from datetime import date

from ...backends import versioning
from ...domain.errors import CheckFailed, InputError
from ...domain.gate import Verdict
from ...domain.guarantees import GuaranteeKind
from ...domain.params.timing import as_trained
from ...domain.requests import ERASED_STATES, RequestState, id_ranges
from ...domain.versions import Status, Version
from ...service.receipts import issue_receipts
from ...service.suppression import served_by
from ..context import Run, step


def promote(run: Run, version: Version, reason: str | None, who: str | None) -> None:
    """`who` is None for a promotion by policy."""
    ledger = run.ledger
    erased = [one for one in ledger.requests() if one.state in ERASED_STATES or one.is_committed]
    if seen := {request.id for request in erased} - set(version.excludes):
        raise CheckFailed(f"Version {version.number} has seen the data of {id_ranges(seen)}, so it cannot be promoted.")
    if not version.status.has_weights:
        raise CheckFailed(f"Version {version.number} is {version.status} and its weights are deleted.")
    if version.verdict is Verdict.FAIL:
        raise CheckFailed(
            f"Version {version.number} failed its gate, so it cannot be promoted. {' '.join(version.reasons)} "
            "Run `rescind erase` to rebuild the model."
        )
    if version.status is not Status.CHAMPION:
        if version.verdict is Verdict.INCONCLUSIVE and not reason:
            raise CheckFailed(
                f"The evidence for version {version.number} is inconclusive. {' '.join(version.reasons)} "
                "To accept it all the same, say why with --reason. The receipts will show that reason."
            )
        closed = ledger.requests(RequestState.CLOSED)
        undone = {one.id for one in closed} - {one.id for one in served_by(version, closed, ledger)}
        if undone and not reason:
            raise CheckFailed(
                f"Version {version.number} was not made to suppress {id_ranges(undone)}. Give a --reason."
            )
        with ledger.transaction():
            if champion := ledger.holder_of(Status.CHAMPION):
                ledger.set_status(champion, Status.ARCHIVED)
            ledger.set_status(version, Status.CHAMPION, _decision(reason, who))


def reject(run: Run, version: Version, reason: str | None, who: str) -> None:
    if version.status is not Status.CHALLENGER:
        raise InputError(f"Version {version.number} is {version.status}. Only the challenger can be rejected.")
    with run.ledger.transaction():
        run.ledger.set_status(version, Status.REJECTED, _decision(reason, who))
        pending = run.ledger.requests(RequestState.OPEN, RequestState.DATA_ERASED)
        served = [request for request in pending if request.model_version == version.number]
        run.ledger.change_requests(served, "rejected", {"version": version.number}, model_version=None)


@step
def reconcile(run: Run) -> None:
    """Make the workspace agree with the ledger. Safe to repeat, so it also finishes what a crash cut short."""
    ledger = run.ledger
    if (challenger := ledger.holder_of(Status.CHALLENGER)) and challenger.promotes_itself:
        promote(run, challenger, "automatic", None)
    champion = ledger.holder_of(Status.CHAMPION)
    waiting = ledger.requests(RequestState.DATA_ERASED)
    # With no champion yet, a challenger's requests still wait for its review.
    served = served_by(champion, waiting, ledger) if champion else [] if challenger else waiting
    for version in ledger.versions():
        saw_data = any(request.id not in version.excludes for request in served)
        # An inexact version that has been replaced may hold traces, and nothing needs it.
        replaced = version.status is Status.ARCHIVED and version.guarantee.kind is not GuaranteeKind.EXACT
        if version.status.has_weights and (saw_data or replaced):
            ledger.set_status(version, Status.RETIRED)
    _delete_unkept(run)

    # Only now is it true that no stored model has seen their data.
    number = champion.number if champion else None
    with ledger.transaction():
        changes = {"state": RequestState.CLOSED, "closed_on": date.today(), "model_version": number}
        issue_receipts(run.workspace, ledger.change_requests(served, "closed", {"version": number}, **changes))
    if champion:
        utility = champion.audit["utility"]
        measured = {part: utility["metrics"][part] for part in ("retain", "test")}
        run.workspace.write_metrics("model", {"version": champion.number, **measured})


@step
def record_model(run: Run, message: str) -> None:
    """Tell DVC that the model is current, unless params.yaml has moved on since it was trained."""
    newest = run.ledger.newest_live()
    if newest and as_trained(run.params, newest.params) == run.params:
        versioning.record(run.workspace, ["ingest", "validate", "train"], message)
        versioning.push(run.workspace)


def _decision(reason: str | None, who: str | None) -> dict[str, str | None]:
    return {"by": "policy" if who is None else "reviewer", "who": who, "reason": reason}


def _delete_unkept(run: Run) -> None:
    versions = run.ledger.versions()
    if versions or run.workspace.versions.exists():
        run.registry.mirror(versions)
    kept = {version.token for version in versions if version.status.has_weights}
    for folder in run.workspace.versions.glob("*"):
        if folder.name not in kept:
            shutil.rmtree(folder)
