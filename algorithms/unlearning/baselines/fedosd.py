"""FedOSD (Pan et al. 2025): descend a bounded unlearning loss, orthogonally to the remaining clients' gradients.

Recovery rounds follow, which may not lead back to the trained model. The paper's gradients are g = −Δ/η, and every
rule here is written for the updates Δ. A pair's probability is the geometric mean of its two directions'.
"""

from dataclasses import dataclass, replace
from typing import Literal

import torch
from torch import Tensor

from ....domain.goals import Goal
from ....domain.params import Params
from ....domain.params.setting import Section, setting
from ....domain.task_kinds import Trait
from ...core.model import Model
from ...core.task import LearningTask, Records
from ...federation.codec import sendable
from ...federation.fedavg import collect_updates, sample_clients
from ...federation.federation import Federation
from ...federation.local_sgd import LocalTrainingConfig
from ..method import Erasure, Method, Outcome, empirical
from .forget_steps import Steps, scaled, take_steps

# Relative. What is left of single-precision updates below this is their rounding.
_NEGLIGIBLE = 1e-5


@dataclass(frozen=True)
class FedOsdConfig(Section):
    rounds: int = setting(
        3, "Unlearning rounds, in which the forget clients and the remaining clients take part.", ge=1
    )
    step_scale: float = setting(1.0, "Their step size, as a multiple of training's.", gt=0)
    recovery_rounds: int = setting(3, "Rounds on the retained records afterwards.", ge=0)
    recovery_step_scale: float = setting(1.0, "Their step size, as a multiple of training's.", gt=0)
    project: Literal["always", "returning"] = setting(
        "always", "Which recovery updates are turned: always, as in the authors' code, or returning, as in the paper."
    )


class FedOsd(Method[FedOsdConfig]):
    name = "fedosd"
    summary = "Pan et al.: unlearn in directions orthogonal to the remaining clients' updates, then recover."
    config_type = FedOsdConfig
    contacts = "the forget clients and the remaining clients"
    goals = tuple(Goal)

    def errors(self, params: Params) -> list[str]:
        if params.has(Trait.HEAD) and params.model.is_quadratic:
            return ["it needs probabilities, and this model has a squared loss. Use softmax, or mlp without linearise."]
        return []

    def run(self, erasure: Erasure) -> Outcome:
        config, federation, model, training = self.config, erasure.federation, erasure.model, erasure.schedule
        schedule, idle = scaled(training, config.step_scale, training.local_epochs), 0
        for _ in range(config.rounds):
            wanted = _forget_update(federation, model, schedule)
            step = orthogonal_step(wanted, _retained_updates(federation, model, schedule))
            idle += not step.any()
            model = _advanced(model, step)

        schedule = scaled(training, config.recovery_step_scale, training.local_epochs)
        for _ in range(config.recovery_rounds):
            away = model.weights - erasure.model.weights
            updates = _retained_updates(federation, model, schedule)
            turned = [
                orthogonal_step(update, away[None]) if config.project == "always" or update @ away < 0 else update
                for update in updates
            ]
            model = _advanced(model, torch.stack(turned).mean(dim=0))
        done = f"{config.rounds} rounds lowered the records' likelihood, and {config.recovery_rounds} recovered."
        warning = f"{idle} of the unlearning rounds found no direction that spares the other clients, and did nothing."
        return Outcome(model, empirical(done), warnings=(warning,) if idle else ())


@sendable
def unlearning_losses(task: LearningTask, weights: Tensor, batch: Records, seed: int) -> Tensor:
    """UCE, −log(1 − p/2), where p is the probability of the true label or partner."""
    return -torch.log1p(-torch.exp(-task.losses(weights, batch, seed)) / 2)


def orthogonal_step(update: Tensor, others: Tensor) -> Tensor:
    """The update's part outside the span of the rows, at the update's length. Zero if there is no such part."""
    # At unit length, a small client's row is not lost beside a large one's.
    rows, wanted = torch.nn.functional.normalize(others.double(), eps=1e-30), update.double()
    inverse = torch.linalg.pinv(rows @ rows.T, rtol=_NEGLIGIBLE**2, hermitian=True)
    rest = wanted - (inverse @ (rows @ wanted)) @ rows
    if rest.norm() <= _NEGLIGIBLE * wanted.norm():
        return torch.zeros_like(update)
    return (rest * (wanted.norm() / rest.norm())).to(update.dtype)


def _forget_update(federation: Federation, model: Model, schedule: LocalTrainingConfig) -> Tensor:
    shared = {"task": model.task, "weights": model.weights, "lock": model.lock, "round_index": model.rounds}
    replies = federation.run(
        take_steps, federation.forget_clients(), steps=Steps(schedule, unlearning_losses), **shared
    )
    changes = [reply.weights - model.weights for reply in replies.values()]
    return torch.stack(changes).mean(dim=0) if changes else torch.zeros_like(model.weights)


def _retained_updates(federation: Federation, model: Model, schedule: LocalTrainingConfig) -> Tensor:
    """The remaining clients' updates as rows, projected by the lock, so that a projected step stays orthogonal."""
    updates = collect_updates(federation, model, schedule, sample_clients(federation, schedule, model.rounds))
    if (lock := model.lock) is not None:
        return torch.stack([lock.project(model.weights + update.vector) - model.weights for update in updates.values()])
    return torch.stack([update.vector for update in updates.values()])


def _advanced(model: Model, step: Tensor) -> Model:
    weights = model.weights + step
    return replace(model, weights=model.lock.project(weights) if model.lock else weights, rounds=model.rounds + 1)
