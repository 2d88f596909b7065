"""Make a version of an erasure's best result."""

from dataclasses import replace
from datetime import date, timedelta

from ...algorithms.core.state_store import StateStore
from ...algorithms.evaluation.by_client import metrics_by_client
from ...algorithms.evaluation.sample import sample_note
from ...domain.batching import Batch
from ...domain.keyed import digest_of
from ...domain.sites import Removal
from ...domain.versions import FORGET_LOCK, Version
from ..context import Run, step, tell
from ..purge.store import Staged
from ..release.register import draft_version
from .unlearn import Escalated


@step
def draft(run: Run, batch: Batch, retained: Staged | None, escalated: Escalated, *, is_offer: bool = False) -> Version:
    best, parent, erasure = escalated.best, batch.parent, escalated.erasure
    removal = retained.removal if retained else Removal(run.data_digest, 0, digest_of([]))
    applied, outcome, judgement = best.applied, best.applied.outcome, best.judgement
    assert parent is not None
    model, kept_state, audited = outcome.model, [], escalated.auditor.erasure.federation
    if not outcome.from_scratch:
        # After the audit, which thus sees all that the weights still hold of an erased class.
        model = replace(model, task=model.task.without_erased_values(erasure.federation))
        state_store = StateStore(run.workspace.state_folder(best.token))
        kept_state = [hook.holds for hook in erasure.hooks if hook.keeps_influence and state_store.has(hook.name)]
        kept_state += [FORGET_LOCK] * (model.lock is not None)
    tell(f"Keeping the result of {best.method.name}, whose verdict is {judgement.verdict}.")
    return draft_version(
        run,
        best.token,
        model,
        erasure.params,
        parent=parent.number,
        method=best.method.name,
        guarantee=outcome.guarantee,
        verdict=judgement.verdict,
        reasons=judgement.reasons,
        goal=batch.goal,
        attempts=escalated.attempts,
        requests=tuple(request.id for request in (*batch.waiting, *batch.erasing)),
        excludes=batch.excludes,
        data_after=removal.data,
        removed_records=removal.records,
        removed_digest=removal.digest,
        training_records=erasure.federation.count(),
        audit=best.audit.to_json(),
        seconds=applied.seconds,
        bytes=applied.bytes,
        clients_contacted=len(applied.contacted),
        details={**outcome.details, **({"sample": note} if (note := sample_note(audited)) else {})},
        warnings=(*escalated.notes, *outcome.warnings),
        kept_state=tuple(kept_state),
        state_ends=_state_ends(parent, run.params.erase.state_days) if kept_state else None,
        by_client=metrics_by_client(audited, model, run.params.audit.min_subjects),
        is_offer=is_offer,
    )


def _state_ends(parent: Version, days: int) -> date:
    """A later erasure does not put off the day that an earlier receipt names."""
    today = date.today()
    return parent.state_ends if parent.state_ends and parent.state_ends >= today else today + timedelta(days)
