"""An audit's checks beside the membership attacks, in the words that the review page and the receipt share."""

from ..domain.audits import ATTACKS, Audit, Relearning
from .figures import NOT_MEASURED, in_line, rate


def other_checks(audit: Audit) -> list[tuple[str, list[str]]]:
    found = {}
    if backdoor := audit.backdoor:
        before, after = in_line(rate(backdoor.before)), in_line(rate(backdoor.after))
        found["backdoor"] = f"Success on {backdoor.records:,} triggered inputs went from {before} to {after}."
    if audit.relearning:
        found["relearning"] = _relearning(audit.relearning)
    if canary := audit.canary:
        claim = "No ε is claimed" if canary.claimed is None else f"The certificate claims {canary.claimed:g}"
        found["canary"] = (
            f"{canary.right:,} of {canary.guesses:,} guesses were right, so ε is at least {canary.epsilon:.2f}. "
            f"{claim}. Perfect guesses would have shown only {canary.ceiling:.2f}, and a low bound proves nothing."
        )
    rows = [(ATTACKS[name].title, [ATTACKS[name].sentence, text]) for name, text in found.items()]
    if (recall := audit.removed_class_recall) is not None:
        rows.append(("Removed class", [f"The new weights still give it to {recall:.1%} of its records."]))
    return rows


def _relearning(relearning: Relearning) -> str:
    def outcome(rounds: int | None, losses: tuple[float, ...]) -> str:
        return f"more than {len(losses) - 1}" if rounds is None else str(rounds)

    retrained = NOT_MEASURED
    if relearning.retrained_losses:
        retrained = outcome(relearning.retrained_rounds, relearning.retrained_losses)
    own = outcome(relearning.rounds, relearning.losses)
    return f"Rounds to regain the old model's loss: {own} for this version; {retrained} for a retrained model."
