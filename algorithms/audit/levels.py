"""Which attacks each level runs on an erasure, and what they cost. Nothing here trains or scores."""

from typing import Literal

from ...domain.audits import ATTACKS, LEVELS, AuditCost, Level
from ...domain.gate import NO_RECORDS
from ...domain.goals import Goal
from ...domain.guarantees import GuaranteeKind
from ...domain.sites import OperationKind
from ...domain.task_kinds import Trait
from ..federation.scope import Part
from ..models.closed_form import is_closed_form
from ..unlearning.method import Erasure, Method
from .relearn_attack import MOST_ROUNDS
from .shadows import short_rounds

_ON_SHADOWS = ("lira_online", "lira_offline", "rmia", "u_lira")
_OWN_MODEL = "Rescind did not train this model, so it has no model that is known not to have seen the records."


def reference_kind(erasure: Erasure, level: Level) -> Literal["retrained", "untrained", "short"]:
    if level == "thorough":
        return "retrained"
    return "untrained" if erasure.model.task.starts_pretrained else "short"


def not_run(erasure: Erasure, level: Level, guarantee: GuaranteeKind, *, has_triggers: bool) -> dict[str, str]:
    """The attacks that are left out for a result with this guarantee, each with the first reason that applies."""
    federation, params = erasure.federation, erasure.params
    membership = [name for name, kind in ATTACKS.items() if kind.gates] + ["mia_u"]
    can_compare = any(federation.counts[name][Part.NON_MEMBERS] for name in federation.forget_clients())
    short = ["reference"] if reference_kind(erasure, level) == "short" else []
    attacks_decide = guarantee is GuaranteeKind.EMPIRICAL and erasure.goal is Goal.MATCH_RETRAIN
    unscored = federation.pool.refusal(OperationKind.SCORES, federation.forget_clients())
    rules = [
        (not params.has(Trait.PAIRS), ["cosine"], "The records are not pairs of image and text."),
        (not has_triggers, ["backdoor"], "audit.triggers names no inputs with a trigger."),
        (not can_compare, membership, NO_RECORDS),
        (not federation.forget_clients(), ["relearning", "canary"], "The requests match no training record."),
        (params.imports_model, ["reference", *_ON_SHADOWS, "canary"], _OWN_MODEL),
        (level != "thorough", [*_ON_SHADOWS, "relearning", "canary"], "It needs audit.level=thorough."),
        (unscored, [*membership, "relearning", "canary"], unscored),
        (federation.pool.named_operations_only, [*_ON_SHADOWS, "canary"], "Sites do not train shadow models."),
        (not federation.server.count(Part.TEST), ["rmia"], "There are no test records to rank against."),
        (is_closed_form(params) or not short_rounds(params), short, "Training has no short form: use level thorough."),
        (not attacks_decide, short, "The verdict does not rest on it, so only level thorough trains its reference."),
        (level == "quick", short, "It needs audit.level=standard."),
    ]
    reasons = {name: str(reason) for applies, names, reason in reversed(rules) if applies for name in names}
    return {name: reasons[name] for name in ATTACKS if name in reasons}


def audit_costs(erasure: Erasure, method: Method) -> list[AuditCost]:
    """The most that each level costs, if the method gives the strongest guarantee that it can on this model."""
    guarantee = method.guarantee
    if erasure.guarantee and guarantee is not GuaranteeKind.EXACT:
        guarantee = min(guarantee, erasure.guarantee.kind, key=lambda kind: kind.strength)
    return [_cost(erasure, level, guarantee) for level in LEVELS]


def _cost(erasure: Erasure, level: Level, guarantee: GuaranteeKind) -> AuditCost:
    params, federation = erasure.params, erasure.federation
    skipped = not_run(erasure, level, guarantee, has_triggers=params.audit.triggers is not None)
    runs = [name for name in ATTACKS if name not in skipped]
    shadows, canary = params.audit.shadows * ("u_lira" in runs), int("canary" in runs)
    retrained = canary  # Whenever canaries run, so does the retrained reference.
    trainings = float(shadows + canary + retrained)
    if "reference" in runs and reference_kind(erasure, level) == "short":
        trainings += short_rounds(params) / params.federation.rounds
    relearners = (1 + retrained) * ("relearning" in runs)
    if params.federation.rounds and federation.count():
        trainings += (
            relearners * MOST_ROUNDS / params.federation.rounds * federation.count(Part.FORGET) / federation.count()
        )
    passes = 2 + ("reference" in runs) + 2 * (shadows + canary) + relearners * (MOST_ROUNDS + 1)
    return AuditCost(level, tuple(runs), round(trainings, 2), shadows + canary, passes, skipped)
