"""`rescind erase`."""

from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated, Any

import typer

from ..domain.requests import RequestState, id_ranges
from .options import AsJson, Settings, workspace_of
from .output import complain, counted, say, say_hint, say_json, say_table
from .progress import running_flow, working
from .versions import say_attempts, say_audit, say_evidence, say_offer

if TYPE_CHECKING:
    from ..backends.workspace import Workspace
    from ..flows.erase import Erased

_OUTCOMES = {
    RequestState.CLOSED: "Closed {}. The data is deleted, and so are the model versions that saw it.",
    RequestState.DATA_ERASED: "The data of {} is deleted, but the model in use (the champion) was trained on it.",
    RequestState.UNMATCHED: "No stored record has exactly the id of {}, so nothing was erased for it.",
}
_STATUSES = {"champion": "now the champion", "challenger": "the challenger, and waits for a decision"}


def erase(
    context: typer.Context,
    method: Annotated[str | None, typer.Option(help="See `rescind methods`. By default erase.method.")] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Say what would be done, and change nothing.")] = False,
    settings: Settings = None,
    as_json: AsJson = False,
) -> None:
    """Erase all open requests. Unlearns, audits, registers the model, purges the data and, if it may, promotes."""
    from ..backends.params_file import parse_settings
    from ..service.near_misses import hint_lines, hints
    from ..service.near_spellings import near_spelling_lines
    from ..service.status import has_work

    workspace, overrides = workspace_of(context), parse_settings(settings or ())
    if dry_run:
        return _preview(workspace, method, overrides, as_json)
    with running_flow(workspace, overrides) if has_work(workspace, overrides) else working(workspace.log_file):
        from ..flows.erase import erase

        erased = erase(workspace.root, method, overrides)
    for warning in (warning for version in erased.versions for warning in version.warnings):
        complain(warning)
    served = {request.id for request in erased.requests}
    for line in hint_lines({key: hint for key, hint in hints(workspace.ledger).items() if key in served}):
        complain(line)
    for line in near_spelling_lines(workspace.ledger, served):
        complain(line)
    say_json(_as_json(workspace, erased)) if as_json else _report(workspace, erased)
    if erased.failed:
        raise typer.Exit(1)
    return None


def _as_json(workspace: "Workspace", erased: "Erased") -> dict[str, Any]:
    from ..service.lineage import request_rows
    from ..service.near_spellings import open_near_spellings

    version = erased.version
    return {
        "requests": request_rows(workspace.ledger, list(erased.requests)),
        "deferred": erased.deferred,
        "erased_again": erased.erased_again,
        "copies": _copies(workspace, erased),
        "near_spellings": {
            request: sum(found.values()) for request, found in open_near_spellings(workspace.ledger).items()
        },
        "version": version and version.to_json(),
        "versions": [made.number for made in erased.versions],
        "attempts": list(map(asdict, erased.failed_attempts or (version.attempts if version else ()))),
        "audit": erased.failed_audit.to_json() if erased.failed_audit else version and version.audit,
        "offered": erased.offered and erased.offered.to_json(),
    }


def _report(workspace: "Workspace", erased: "Erased") -> None:
    from ..service.status import next_step

    if erased.erased_again is not None:
        records = f" The records of {id_ranges(erased.erased_again)} were among them." * bool(erased.erased_again)
        say(
            "Found and deleted files that should no longer exist. A restored backup, a run that stopped "
            f"or the end of erase.state_days leaves such files.{records}"
        )
    if not erased.requests:
        say("No request is open.")
    for version in erased.versions:
        served = f", for {id_ranges(version.requests)}" * bool(version.requests)
        status = _STATUSES.get(version.status, version.status)
        made = f"Made version {version.number} with {version.method}{served}. It is {status}."
        say(f"Removed {counted(version.removed_records, 'record')}. {made}" if version.removed_records else made, "")
        say_evidence(version.to_json())
        say("")
    if erased.failed_audit:
        say(f"No result for {id_ranges(erased.unserved)} passed the gate, so none was registered:")
        say_attempts(list(map(asdict, erased.failed_attempts)))
        say("")
        say_audit(erased.failed_audit.to_json(), "before", "after")
        say("")
    _report_requests(erased)
    for request_id, count in _copies(workspace, erased).items():
        others = counted(count, "other record")
        listing = f"`rescind request copies {request_id}`"
        say_hint(f"A file identical to one of {request_id} is held under {others}: {listing}.")
    if erased.version and erased.version.kept_state:
        say(
            f"This is kept for later erasures, although the data has shaped it: {'; '.join(erased.version.kept_state)}."
        )
    if erased.offered:
        say_offer(erased.offered.to_json())
    elif erased.requests and not erased.failed_audit and (step := next_step(workspace.ledger)):
        say_hint(f"Next: {step}.")


def _copies(workspace: "Workspace", erased: "Erased") -> dict[str, int]:
    from ..service.copies import copy_counts

    return copy_counts(workspace.ledger, {request.id for request in erased.requests})


def _report_requests(erased: "Erased") -> None:
    for state, outcome in _OUTCOMES.items():
        if ids := [request.id for request in erased.requests if request.state is state]:
            say(outcome.format(id_ranges(ids)))
    if closed := [request.id for request in erased.requests if request.state is RequestState.CLOSED]:
        say_hint(f"Each closed request has a signed receipt: `rescind receipt show {closed[0]}`.")
    if unmatched := [request.id for request in erased.requests if request.state is RequestState.UNMATCHED]:
        say_hint(f"Each unmatched request has a signed answer to send: `rescind receipt show {unmatched[0]}`.")
    if erased.deferred:
        say(f"Still open: {id_ranges(erased.deferred)}. A held request keeps some of the same records.")
    still_open = [
        request
        for request in erased.requests
        if request.state is RequestState.OPEN and request.id not in erased.deferred
    ]
    if ids := id_ranges(request.id for request in still_open if request.id in erased.unserved):
        say_hint(f"Still open, with the data kept for another `rescind erase`: {ids}.")
    if erased.failed_attempts:
        say("Try another method or other params. To give up a suppression, refuse it and file it again without --goal.")
    if ids := id_ranges(request.id for request in still_open if request.id not in erased.unserved):
        say(f"Still open: {ids}. No stored record matches, but the champion has seen some that are purged.")
    if any(request.records for request in erased.requests):
        is_imported = erased.version and erased.version.is_imported
        checkpoint = "the pretrained checkpoint, which has seen the data, " if is_imported else ""
        say(f"Rescind cannot reach {checkpoint}your source file, backups and exported models.")


def _preview(workspace: "Workspace", method: str | None, overrides: dict[str, Any], as_json: bool) -> None:
    with working(None):
        from ..flows.erase import preview

        plan = preview(workspace.root, method, overrides)
    batch = plan.batch
    groups = {"erase": batch.erasing, "suppress next": batch.postponed, "unmatched": batch.unmatched}
    rows = [
        {
            "id": request.id,
            "kind": request.kind,
            "shown": request.shown,
            "records": batch.records.get(request.id, 0),
            "action": action,
        }
        for action, requests in (groups | {"defer": batch.deferred, "wait": batch.waiting}).items()
        for request in requests
    ]
    parent = batch.parent.number if batch.parent else None
    if as_json:
        found = {"method": plan.method, "methods": plan.methods, "goal": batch.goal, "parent": parent, "requests": rows}
        audit = {"audit_level": plan.audit_level, "audit_costs": list(map(asdict, plan.audit_costs))}
        return say_json({**found, "notes": plan.notes, "passed_over": list(map(asdict, plan.skipped)), **audit})
    if not rows:
        return say("No request is open.")
    say_table(list(rows[0]), [list(row.values()) for row in rows])
    say("", *plan.notes, *(f"{attempt.method}: {attempt.why}" for attempt in plan.skipped))
    if not plan.method:
        return say("Would make no new model. Nothing was changed.")
    later = f". If that gives no pass, it would try {', then '.join(plan.methods[1:])}" if plan.methods[1:] else ""
    say(
        f"Would apply {plan.method} to version {parent}{later}.",
        "",
        f"audit.level is {plan.audit_level}. One attempt costs:",
    )
    costs = [
        (cost.level, f"{cost.trainings:g}", cost.unlearnings, cost.scoring_passes, ", ".join(cost.attacks) or None)
        for cost in plan.audit_costs
    ]
    say_table(["level", "retrainings", "more runs of the method", "scoring passes", "attacks"], costs)
    return say("", "Nothing was changed.")
