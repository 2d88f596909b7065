"""The comparison that a rule triggers: the champion beside a retrained model, which becomes the challenger."""

from dataclasses import replace

from prefect.events import emit_event

from ...backends.ledger.ledger import now
from ...backends.prefect.deployments import event_resource
from ...backends.workspace import Workspace
from ...domain.comparisons import ORIGINAL, RETRAIN, Comparison, Row
from ...domain.goals import Goal
from ...domain.progress import progress
from ...domain.versions import Version
from ..context import Run
from ..erasure.draft import draft
from ..erasure.resolve import resolve_requests
from ..erasure.unlearn import unlearn_and_audit
from ..release.register import register
from .compare import log_comparison

DUE_EVENT = "rescind.comparison.due"


def emit_due(workspace: Workspace, trigger: str) -> None:
    emit_event(DUE_EVENT, event_resource(workspace), payload={"trigger": trigger})


def offer_retrained(run: Run, champion: Version, trigger: str) -> Version:
    """The erased records are gone by now, so the two are compared on retained and test records only."""
    progress.info("Comparing version %d with retraining. %s", champion.number, trigger)
    batch = replace(resolve_requests(run), erasing=(), postponed=(), goal=Goal.MATCH_RETRAIN)
    retrained = unlearn_and_audit(run, batch, RETRAIN)
    drafted = draft(run, batch, None, retrained, is_offer=True)
    attempts = tuple(replace(attempt, why=trigger) for attempt in drafted.attempts)
    version = register(run, replace(drafted, attempts=attempts), {})
    rows = [_row(ORIGINAL, champion, version.audit["utility_before"]), _row(RETRAIN, version, version.audit["utility"])]
    comparison = Comparison(now(), tuple(rows), 1, (), Goal.MATCH_RETRAIN, (), champion.number, trigger)
    log_comparison(run, comparison, {retrained.erasure.params.seed: rows})
    return version


def _row(name: str, version: Version, utility: dict) -> Row:
    measured = {part: utility[part] for part in ("retain", "test")}
    return Row(name, version.guarantee.kind, version.verdict, seconds=version.seconds, bytes=version.bytes, **measured)
