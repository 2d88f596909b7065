"""Retrain beside an inexact result while the records are still there, so that a reviewer can compare the two."""

from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

from ...algorithms.core.state_store import StateStore
from ...algorithms.unlearning.apply import apply
from ...algorithms.unlearning.registry import configured
from ...backends.ledger.ledger import now
from ...domain.audits import Attack, Utility
from ...domain.batching import Batch
from ...domain.comparisons import ORIGINAL, RETRAIN, Comparison, Row
from ...domain.gate import Verdict
from ...domain.goals import Goal
from ...domain.guarantees import GuaranteeKind
from ...domain.progress import progress
from ...domain.triggers import compares_before_purge
from ...domain.withholding import screen_row
from ..context import Run, step, tell
from ..erasure.unlearn import Escalated
from .compare import log_comparison


def wants_comparison(run: Run, batch: Batch, escalated: Escalated) -> bool:
    best = escalated.best
    if best.applied.outcome.guarantee.kind is GuaranteeKind.EXACT or best.judgement.verdict is Verdict.FAIL:
        return False
    params, snapshot = escalated.erasure.params, run.ledger.snapshot()
    return bool(batch.parent and batch.erasing and compares_before_purge(params, snapshot, batch.parent))


@step
def compare_with_retraining(run: Run, batch: Batch, escalated: Escalated) -> None:
    """The retrained model is measured by the erasure's own audit, and then deleted."""
    progress.info("Retraining, to compare")
    best, auditor, erasure = escalated.best, escalated.auditor, escalated.erasure
    run.workspace.scratch.mkdir(exist_ok=True)
    with TemporaryDirectory(dir=run.workspace.scratch) as folder:
        apart = replace(erasure, state_store=StateStore(Path(folder, "state")), hooks=[])
        retrained = apply(configured(RETRAIN, erasure.params), apart)
    audit, model = best.audit, retrained.outcome.model
    attack = auditor.attack_on(model, audit, best.applied.outcome.calibrated)
    costs = [{"seconds": applied.seconds, "bytes": applied.bytes} for applied in (best.applied, retrained)]
    rows = [
        _row(Row(ORIGINAL), audit.utility_before, audit.attack_before),
        _row(
            Row(best.method.name, best.applied.outcome.guarantee.kind, best.judgement.verdict, **costs[0]),
            audit.utility,
            audit.attack,
        ),
        _row(
            Row(RETRAIN, GuaranteeKind.EXACT, Verdict.PASS if batch.goal is Goal.MATCH_RETRAIN else None, **costs[1]),
            auditor.reading(model).utility,
            attack,
        ),
    ]
    rows = [screen_row(row, audit.disclosure.withheld if audit.disclosure else ()) for row in rows]
    kinds = tuple(sorted({request.kind.value for request in batch.erasing}))
    ids = tuple(request.id for request in (*batch.waiting, *batch.erasing))
    log_comparison(
        run,
        Comparison(now(), tuple(rows), 1, kinds, batch.goal.value, ids, audited=best.token),
        {erasure.params.seed: rows},
    )
    tell(f"Retrained in {retrained.seconds:.1f} s, and measured that model beside the result of {best.method.name}.")


def _row(row: Row, utility: Utility, attack: Attack | None) -> Row:
    row = replace(row, forget=utility.forget, retain=utility.retain, test=utility.test, unseen=utility.unseen)
    return replace(row, attack_auc=attack.auc, attack_low=attack.low, attack_high=attack.high) if attack else row
