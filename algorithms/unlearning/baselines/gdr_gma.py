"""GDR-GMA (Lin et al. 2024): rectify the directions of the two gradients, then weigh them by the retained loss.

x is the retained batch's gradient, and y minus the forgotten batch's.
"""

from collections.abc import Iterable
from dataclasses import dataclass

import torch
from torch import Tensor

from ....domain.params.setting import setting
from ..stepwise.config import OptimiserName, RetainingConfig, optimiser_setting
from ..stepwise.loop import UnlearningLoop
from ..stepwise.method import Stepwise
from ..stepwise.optimiser import Memory
from ..stepwise.steps import GradientRule, Rule, Step

_STEEPNESS = 100


@dataclass(frozen=True)
class GdrGmaConfig(RetainingConfig):
    optimiser: OptimiserName = optimiser_setting("adam")
    loss_threshold: float = setting(0.02, "The retained loss at which forgetting and keeping weigh the same.", ge=0)
    relative: bool = setting(
        True, "Count that loss from the old model's. false, as published, forgets only if the loss is near 0."
    )
    symmetric: bool = setting(True, "Project y against x. false: against the projected x, as its authors' code does.")


@dataclass(frozen=True)
class GdrGmaRule(GradientRule):
    config: GdrGmaConfig
    original: Tensor | None
    """The old weights, if the retained loss is relative to theirs."""
    steps_in_a_pass: int

    def gradient(self, weights: Tensor, step: Step, memory: Memory) -> Tensor:
        task, parts = step.task, list(step.task.layout.slices.values())
        with torch.enable_grad():
            leaf = weights.detach().requires_grad_()
            loss = task.losses(leaf, step.retain, step.seed).mean()
            keeping = torch.autograd.grad(loss, leaf)[0]
        raw = -step.ascent(weights)
        keeping, forgetting = rectified(keeping, raw, parts, symmetric=self.config.symmetric)

        last = parts[-1]
        queue = memory.get("queue", raw[last][None][:0])
        if len(queue) == self.steps_in_a_pass:
            forgetting[last] = without_conflict(forgetting[last], queue)
        memory["queue"] = torch.cat([queue, raw[last][None]])[-self.steps_in_a_pass :]

        with torch.no_grad():
            base = 0 if self.original is None else task.losses(self.original, step.retain, step.seed).mean()
            return keeping.lerp(forgetting, forgetting_weight(loss - base, self.config.loss_threshold))


def rectified(x: Tensor, y: Tensor, parts: Iterable[slice], *, symmetric: bool) -> tuple[Tensor, Tensor]:
    """In each tensor where the two conflict, each loses its part along the other."""
    new_x, new_y = x.clone(), y.clone()
    for part in parts:
        # In single precision, the squared length of a well-fitted batch's gradient can be 0.
        own_x, own_y = x[part].double(), y[part].double()
        if (overlap := own_x @ own_y) < 0:
            projected = own_x - overlap / (own_y @ own_y) * own_y
            new_x[part] = projected
            new_y[part] = own_y - overlap / (own_x @ own_x) * (own_x if symmetric else projected)
    return new_x, new_y


def without_conflict(vector: Tensor, earlier: Tensor) -> Tensor:
    """The vector's part orthogonal to the mean of the earlier vectors that oppose it."""
    opposed = earlier[earlier @ vector < 0]
    if not len(opposed):
        return vector
    mean = opposed.double().mean(dim=0)
    return vector - (vector.double() @ mean / (mean @ mean) * mean).to(vector.dtype)


def forgetting_weight(retained_loss: Tensor, threshold: float) -> Tensor:
    """λ, the weight of the forgetting gradient."""
    return torch.sigmoid(_STEEPNESS * (threshold - retained_loss))


class GdrGma(Stepwise[GdrGmaConfig]):
    name = "gdr-gma"
    summary = "Project the forgetting and keeping gradients out of conflict, and weigh them by the retained loss."
    config_type = GdrGmaConfig
    what_is_done = "The records' loss was raised along gradients rid of their conflict with a retained set's."

    def rule(self, loop: UnlearningLoop) -> Rule:
        original = loop.erasure.model.weights if self.config.relative else None
        return GdrGmaRule(self.config, original, loop.steps_in_a_pass)
