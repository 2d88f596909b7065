"""What becomes of a batch: the point of no return, a record that it failed, or the answer that nothing matched."""

import shutil
from dataclasses import asdict

from ...backends.site_files import roster_of
from ...domain.batching import Batch
from ...domain.lifecycle import Transition
from ...domain.requests import GATE_FAILED, RequestState, id_ranges
from ...domain.sites import Roster
from ...domain.versions import Version
from ..context import Run, step, tell
from ..purge.purge import purge_stores
from ..purge.store import Purge, Staged
from ..release.register import register
from .draft import draft
from .unlearn import Escalated


def commit(run: Run, batch: Batch, retained: Staged | None, candidate: Escalated | None) -> Version | None:
    """Bind the ledger to the erasure. A crash before this changes nothing, and after it the next run finishes."""
    if candidate:
        return register(run, draft(run, batch, retained, candidate), batch.records)
    detail = {"data_before": run.data_digest}
    run.ledger.move(batch.erasing, Transition.COMMIT_WITHOUT_MODEL, detail, records=batch.records)
    return None


@step
def record_failure(run: Run, batch: Batch, candidate: Escalated) -> None:
    for folder in (run.workspace.versions / candidate.best.token, run.workspace.staging):
        shutil.rmtree(folder, ignore_errors=True)
    detail = {"reason": " ".join(candidate.best.judgement.reasons), "attempts": list(map(asdict, candidate.attempts))}
    run.ledger.annotate(batch.erasing, GATE_FAILED, detail)
    tell("No result passed the gate, so nothing was registered or purged.")


@step
def mark_unmatched(run: Run, batch: Batch) -> None:
    """That waits while the champion has seen records that were purged earlier, which may have been theirs."""
    roster = roster_of(run.workspace) or Roster()
    still_waiting = {request.id for request in run.ledger.requests(RequestState.DATA_ERASED)}
    served = (*batch.waiting, *(batch.erasing if roster.unconfirmed else ()))
    if not batch.unmatched or roster.lost or still_waiting & {request.id for request in served}:
        return
    if not batch.erasing:
        # An old data version, or an ingestion that was killed, may hold their records.
        purge_stores(run, Purge(f"Find no data of {id_ranges(request.id for request in batch.unmatched)}"))
    detail = {"data": run.data_digest, "issuer": asdict(run.params.issuer)}
    detail |= {"unsearched": [member.name for member in roster.unconfirmed]} if roster.unconfirmed else {}
    run.ledger.move(batch.unmatched, Transition.FIND_NOTHING, detail)
    tell(f"No record matched {id_ranges(request.id for request in batch.unmatched)}. Each has a signed statement.")
