"""`rescind erase`."""

from typing import TYPE_CHECKING, Annotated, Any

import typer

from ..domain.gate import Verdict
from ..domain.requests import RequestState, id_ranges
from ..domain.versions import Status
from .options import AsJson, Settings, workspace_of
from .output import complain, counted, say, say_json, say_table
from .versions import say_evidence
from .working import running_flow, working

if TYPE_CHECKING:
    from ..backends.workspace import Workspace
    from ..flows.erase import Erased

_OUTCOMES = {
    RequestState.CLOSED: "Closed: {}. The data is purged, and the models that saw it are deleted.",
    RequestState.DATA_ERASED: "Data purged: {}. The champion has still seen it.",
    RequestState.UNMATCHED: "Unmatched: {}. No stored record has exactly that id, so nothing was erased.",
}


def erase(
    context: typer.Context,
    method: Annotated[str | None, typer.Option(help="See `rescind methods`. By default erase.method.")] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Say what would be done, and change nothing.")] = False,
    settings: Settings = None,
    as_json: AsJson = False,
) -> None:
    """Erase all open requests: unlearn, audit, register, purge the data and promote."""
    from ..backends.params_file import parse_settings
    from ..tasks.lineage import request_rows

    workspace, overrides = workspace_of(context), parse_settings(settings or ())
    if dry_run:
        return _preview(workspace, method, overrides, as_json)
    has_work = workspace.ledger.requests(RequestState.OPEN, RequestState.DATA_ERASED)
    with running_flow(workspace, overrides) if has_work else working(workspace.log_file):
        from ..flows.erase import erase

        erased = erase(workspace.root, method, overrides)
    version = erased.version
    for warning in version.warnings if version else ():
        complain(warning)
    if as_json:
        rows = request_rows(workspace.ledger, list(erased.requests))
        say_json({"requests": rows, "deferred": erased.deferred, "version": version and version.to_json()})
    else:
        _report(workspace, erased)
    if version and version.verdict is Verdict.FAIL:
        raise typer.Exit(1)
    return None


def _report(workspace: "Workspace", erased: "Erased") -> None:
    if not erased.requests:
        say("No request is open.")
    if version := erased.version:
        made = f"Made version {version.number} with {version.method}. It is the {version.status}."
        say(f"Removed {counted(version.removed_records, 'record')}. {made}" if version.removed_records else made, "")
        say_evidence(version.to_json())
    for state, outcome in _OUTCOMES.items():
        if ids := [request.id for request in erased.requests if request.state is state]:
            say(outcome.format(id_ranges(ids)))
    if closed := [request.id for request in erased.requests if request.state is RequestState.CLOSED]:
        say(f"Each closed request has a signed receipt: `rescind receipt show {closed[0]}`.")
    if erased.deferred:
        say(f"Still open: {id_ranges(erased.deferred)}. A held request keeps some of the same records.")
    if ids := [one.id for one in erased.requests if one.state is RequestState.OPEN and one.id not in erased.deferred]:
        say(f"Still open: {id_ranges(ids)}. No stored record matches, but the champion has seen some that are purged.")
    if any(request.records for request in erased.requests):
        say("Not reached: your source file, backups and exported models.")
    if version and version.kept_state:
        say(f"Kept for later erasures, and still shaped by the data: {'; '.join(version.kept_state)}.")
    if erased.requests and (challenger := workspace.ledger.holder_of(Status.CHALLENGER)):
        number, failed = challenger.number, challenger.verdict is Verdict.FAIL
        choices = f"`rescind promote {number}`, or `rescind erase --method retrain` for an exact model"
        say(f"Next: {'`rescind erase`, which will rebuild the model' if failed else choices}.")


def _preview(workspace: "Workspace", method: str | None, overrides: dict[str, Any], as_json: bool) -> None:
    with working(None):
        from ..flows.erase import preview

        plan = preview(workspace.root, method, overrides)
    batch = plan.batch
    groups = {"erase": batch.erasing, "unmatched": batch.unmatched, "defer": batch.deferred, "wait": batch.waiting}
    rows = [
        {"id": one.id, "kind": one.kind, "shown": one.shown, "records": batch.records.get(one.id, 0), "action": action}
        for action, requests in groups.items()
        for one in requests
    ]
    parent = batch.parent.number if batch.parent else None
    if as_json:
        return say_json({"method": plan.method, "parent": parent, "requests": rows, "notes": plan.notes})
    if not rows:
        return say("No request is open.")
    say_table(list(rows[0]), [list(row.values()) for row in rows])
    action = f"Would apply {plan.method} to version {parent}." if plan.method else "Would make no new model."
    return say("", *plan.notes, f"{action} Nothing was changed.")
