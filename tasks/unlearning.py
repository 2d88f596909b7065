"""Apply the chosen method, audit the result and judge it."""

from dataclasses import dataclass, replace

from ..algorithms.archive import Archive
from ..algorithms.audit.auditing import Auditor
from ..algorithms.unlearning.applying import Applied, apply
from ..algorithms.unlearning.registry import configured
from ..domain.errors import RetrainNeeded
from ..domain.gate import Judgement, Verdict, judge
from ..domain.guarantees import GuaranteeKind
from ..domain.keyed import digest_of
from ..domain.progress import progress
from ..domain.versions import Status, Version
from .choosing import Choice
from .purging import Staged
from .resolving import Batch
from .run import Run
from .step import step
from .versions import draft_version, new_token


@dataclass(frozen=True)
class Unlearned:
    token: str
    choice: Choice
    applied: Applied


@step
def unlearn(run: Run, choice: Choice) -> Unlearned:
    progress.info("Unlearning with %s", choice.method.name)
    token = new_token()
    archive = choice.erasure.archive.copy_to(run.workspace.archive_folder(token))
    erasure = replace(choice.erasure, archive=archive)
    try:
        applied = apply(choice.method, erasure)
    except RetrainNeeded as why:
        progress.info("Retraining instead")
        note = f"retrain takes the place of {choice.method.name}. {why}"
        choice = Choice(configured("retrain", erasure.params), choice.erasure, (*choice.notes, note))
        applied = apply(choice.method, erasure)
    # No keeper would delete a leaver's entries from any other part.
    for part in {name.split("/")[0] for name in archive.names("")} - {one.name for one in choice.erasure.keepers}:
        archive.remove(part)
    return Unlearned(token, choice, applied)


@step
def audit_and_judge(run: Run, batch: Batch, staged: Staged, unlearned: Unlearned) -> Version:
    progress.info("Auditing the result")
    erasure, applied, parent = unlearned.choice.erasure, unlearned.applied, batch.parent
    outcome, federation = applied.outcome, erasure.federation
    assert parent is not None
    found = Auditor(erasure, run.workspace.scratch).audit(unlearned.choice.method, outcome)
    judgement, model, kept_state = judge(outcome.guarantee.kind, found, erasure.params.gate), outcome.model, []
    if not outcome.rebuilt:
        parent_in_doubt = parent.status is Status.CHALLENGER and parent.verdict is not Verdict.PASS
        if parent_in_doubt and judgement.verdict is Verdict.PASS:
            reason = f"It builds on version {parent.number}, which was inconclusive and never promoted."
            judgement = Judgement(Verdict.INCONCLUSIVE, (reason,))
        # After the audit, which thus sees all that the weights still hold of an erased class or category.
        model = replace(model, task=model.task.without_erased_values(federation))
        archive = Archive(run.workspace.archive_folder(unlearned.token))
        kept_state = [one.holds for one in erasure.keepers if one.keeps_influence and archive.has(one.name)]
    proved = outcome.guarantee.kind is not GuaranteeKind.EMPIRICAL and judgement.verdict is Verdict.PASS
    return draft_version(
        run,
        unlearned.token,
        model,
        erasure.params,
        parent=parent.number,
        method=unlearned.choice.method.name,
        guarantee=outcome.guarantee,
        verdict=judgement.verdict,
        reasons=judgement.reasons,
        requests=tuple(request.id for request in (*batch.waiting, *batch.erasing)),
        excludes=batch.excludes,
        data_after=staged.digest,
        removed_records=len(staged.removed),
        removed_digest=digest_of(staged.removed),
        audit=found.to_json(),
        seconds=applied.seconds,
        bytes=applied.bytes,
        clients_contacted=len(applied.contacted),
        details=outcome.details,
        warnings=(*unlearned.choice.notes, *outcome.warnings),
        kept_state=tuple(kept_state),
        promotes_itself=proved and erasure.params.erase.promotion == "auto",
    )
