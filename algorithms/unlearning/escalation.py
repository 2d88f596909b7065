"""The methods to try for an erasure, cheapest first."""

from dataclasses import dataclass

from ...domain.attempts import Attempt
from ...domain.errors import Refusal
from ...domain.goals import Goal
from ...domain.guarantees import GuaranteeKind
from ...domain.params.setting import Section
from ...domain.versions import UNCHANGED
from ..certification.preconditions import proof_gaps
from ..federation.scope import Part
from .apply import erasure_errors
from .method import ALL_TASKS, Erasure, Method, Outcome, empirical
from .registry import AUTO, configured

FROM_SCRATCH = ("exact", "retrain")
"""The methods that use nothing of the old model's weights, cheapest first."""


@dataclass(frozen=True)
class Candidate:
    method: Method
    why: str
    is_fallback: bool = False
    """Whether it is tried only if no earlier method made a model at all."""


@dataclass(frozen=True)
class EscalationPlan:
    candidates: tuple[Candidate, ...]
    skipped: tuple[Attempt, ...] = ()
    notes: tuple[str, ...] = ()
    """Explanations for a user who named another method."""


class Unchanged(Method[Section]):
    """The stand-in for retraining an imported model, which cannot be retrained."""

    name = UNCHANGED
    summary = "Keep the weights."
    tasks = ALL_TASKS

    def run(self, erasure: Erasure) -> Outcome:
        return Outcome(erasure.model, empirical("No record was left to unlearn, so the weights are unchanged."))


def plan_escalation(
    name: str, erasure: Erasure, *, unsound_start: str | None = None, same_data: bool = True
) -> EscalationPlan:
    """The methods to try for `name`, in order.

    `unsound_start` says why the old weights are no use. Stored statistics need the `same_data`.
    """
    reason = unsound_start
    if not erasure.federation.count(Part.FORGET):
        reason = reason or "the model was trained on none of these records"
        if erasure.params.imports_model:
            why = "None of these records is in the train split, or the model has unlearned them already."
            return EscalationPlan((Candidate(Unchanged(Section()), why),), notes=(why,))
    from_scratch = [
        configured(method_name, erasure.params) for method_name in (FROM_SCRATCH if same_data else FROM_SCRATCH[-1:])
    ]
    from_scratch = [method for method in from_scratch if not erasure_errors(method, erasure)]
    if reason and not from_scratch:
        raise Refusal(
            f"The model must be retrained from scratch, because {reason}:",
            ["It cannot be retrained. Run `rescind train`."],
        )
    if reason and name not in [method.name for method in from_scratch]:
        notes = () if name == AUTO else (f"{from_scratch[0].name} takes the place of {name}, because {reason}.",)
        return EscalationPlan(
            (Candidate(from_scratch[0], f"The model must be retrained from scratch, because {reason}."),), notes=notes
        )
    return _automatic(erasure, from_scratch) if name == AUTO else _named(configured(name, erasure.params), erasure)


def _named(method: Method, erasure: Erasure) -> EscalationPlan:
    if errors := _errors(method, erasure):
        raise Refusal(f"The method {method.name} cannot be used here:", errors)
    retrain = Candidate(
        configured("retrain", erasure.params), f"{method.name} cannot serve this erasure.", is_fallback=True
    )
    return EscalationPlan((Candidate(method, "It was asked for."), retrain))


def _automatic(erasure: Erasure, from_scratch: list[Method]) -> EscalationPlan:
    params, skipped = erasure.params, []
    candidates = [
        Candidate(method, "It is exact, and needs no rounds.") for method in from_scratch if method.name != "retrain"
    ]
    if params.certification.enabled and erasure.goal is Goal.MATCH_RETRAIN:
        names, why = [_certifying(erasure)], "The model was trained for its certificate."
    elif candidates and erasure.goal is Goal.MATCH_RETRAIN:
        names, why = [], ""
    else:
        names, why = dict.fromkeys(params.erase.candidates), "It is the next of erase.candidates."
    for method in (configured(name, params) for name in names):
        if errors := _errors(method, erasure) or (proof_gaps(params) if method.name == "r2d" else []):
            skipped.append(Attempt(method.name, f"Skipped: {' '.join(errors)}"))
        else:
            candidates.append(Candidate(method, why))
    candidates += [
        Candidate(method, "It is exact, and the last resort.") for method in from_scratch if method.name == "retrain"
    ]
    if not candidates:
        errors = [f"{attempt.method}: {attempt.why}" for attempt in skipped] or ["erase.candidates is empty."]
        raise Refusal("auto has no method for these requests, and the model cannot be retrained:", errors)
    return EscalationPlan(tuple(candidates), tuple(skipped))


def _certifying(erasure: Erasure) -> str:
    return "fedremoval" if erasure.params.certification.mode == "residual" else "r2d"


def _errors(method: Method, erasure: Erasure) -> list[str]:
    least = GuaranteeKind(erasure.params.gate.least_guarantee)
    too_weak = f"it is at best {method.guarantee}, and gate.least_guarantee is {least}. Choose another method."
    return erasure_errors(method, erasure) + [too_weak] * (method.guarantee.strength < least.strength)
