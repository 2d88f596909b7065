"""What becomes of an escalation's best result: a new version, or only a record that it failed."""

import shutil
from dataclasses import asdict, replace

from ...algorithms.core.state_store import StateStore
from ...algorithms.unlearning.method import Erasure
from ...domain.gate import Verdict
from ...domain.goals import Goal
from ...domain.guarantees import GuaranteeKind
from ...domain.keyed import digest_of
from ...domain.requests import GATE_FAILED
from ...domain.versions import Version
from ..context import Run, step
from ..erasure.resolve import Batch
from ..erasure.unlearn import Escalated
from ..purge.purge import Staged
from .register import draft_version


def must_keep_the_data(batch: Batch, escalated: Escalated) -> bool:
    """A failed result is as a rule mended by a rebuild. Where none can do it, another try needs the records."""
    assert batch.parent is not None
    beyond_a_rebuild = batch.parent.is_imported or batch.goal is Goal.SUPPRESS
    has_records = bool(batch.erasing or batch.postponed)
    return escalated.best.judgement.verdict is Verdict.FAIL and beyond_a_rebuild and has_records


@step
def record_failure(run: Run, batch: Batch, escalated: Escalated) -> None:
    for folder in (run.workspace.versions / escalated.best.token, run.workspace.staging):
        shutil.rmtree(folder, ignore_errors=True)
    detail = {"reason": " ".join(escalated.best.judgement.reasons), "attempts": list(map(asdict, escalated.attempts))}
    run.ledger.change_requests(batch.erasing, GATE_FAILED, detail)


@step
def draft(run: Run, batch: Batch, staged: Staged, erasure: Erasure, escalated: Escalated) -> Version:
    best, parent = escalated.best, batch.parent
    applied, outcome, judgement = best.applied, best.applied.outcome, best.judgement
    assert parent is not None
    model, kept_state = outcome.model, []
    if not outcome.from_scratch:
        # After the audit, which thus sees all that the weights still hold of an erased class or category.
        model = replace(model, task=model.task.without_erased_values(erasure.federation))
        state_store = StateStore(run.workspace.state_folder(best.token))
        kept_state = [one.holds for one in erasure.hooks if one.keeps_influence and state_store.has(one.name)]
    proved = outcome.guarantee.kind is not GuaranteeKind.EMPIRICAL and judgement.verdict is Verdict.PASS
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
        data_after=staged.digest,
        removed_records=len(staged.removed),
        removed_digest=digest_of(staged.removed),
        training_records=erasure.federation.count(),
        audit=best.audit.to_json(),
        seconds=applied.seconds,
        bytes=applied.bytes,
        clients_contacted=len(applied.contacted),
        details=outcome.details,
        warnings=(*escalated.notes, *outcome.warnings),
        kept_state=tuple(kept_state),
        promotes_itself=proved and erasure.params.erase.promotion == "auto",
    )
