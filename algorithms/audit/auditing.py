"""The audit of one erasure: utility and the loss attack, before and after."""

from ...domain.audits import Attack, Audit
from ..federation.federation import Federation
from ..models.model import Model
from .measuring import calibration_half, measure_utility, membership_scores
from .membership import attack


def audit(federation: Federation, before: Model, after: Model, seed: int, *, calibrated: bool = False) -> Audit:
    """`calibrated` keeps the attack off the records that the method tuned itself on."""
    reference = untrained_reference(before, seed)
    return Audit(
        measure_utility(federation, before),
        measure_utility(federation, after),
        loss_attack(federation, before, seed, reference, audit_half=calibrated),
        loss_attack(federation, after, seed, reference, audit_half=calibrated),
    )


def loss_attack(
    federation: Federation, model: Model, seed: int, reference: Model | None = None, *, audit_half: bool = False
) -> Attack | None:
    scores = membership_scores(federation, model, reference)
    return attack(scores.take(~calibration_half(scores.subjects, seed)) if audit_half else scores)


def untrained_reference(model: Model, seed: int) -> Model | None:
    """The model before training, if that is a pretrained one. A blank head cannot tell which records are hard."""
    return Model(model.task, model.task.initial_weights(seed)) if model.task.starts_pretrained else None
