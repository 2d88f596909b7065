"""OrthoGrad (arXiv 2503.02312): w ← w − η[α·g_r − (1 − α)·g⊥].

g⊥ is the forgotten batch's gradient, less its part in the span of the retained batch's per-sample gradients, whose
mean is g_r. To first order, the ascent so changes the loss of no record in that batch.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

import torch
from torch import Tensor

from ....domain.errors import RunFailed
from ....domain.params.setting import setting
from ...models.per_sample_gradients import per_sample_gradients
from ..stepwise.config import RetainingConfig
from ..stepwise.loop import UnlearningLoop
from ..stepwise.method import Stepwise
from ..stepwise.optimiser import Memory, Optimiser
from ..stepwise.steps import Rule, Step
from .projection import Complement


@dataclass(frozen=True)
class OrthoGradConfig(RetainingConfig):
    alpha: float = setting(0.5, "α: 0 is projected ascent alone, and 1 fine-tuning on the retained set.", ge=0, le=1)
    projection: Literal["whole", "per-tensor"] = setting(
        "whole", "per-tensor takes out more, and all of a tensor with no more entries than the retained batch."
    )
    against: Literal["records", "mean"] = setting(
        "records", "Each retained record's gradient, or only their mean (the paper's ablation)."
    )


@dataclass(frozen=True)
class OrthoGradRule(Rule):
    config: OrthoGradConfig

    def advance(self, weights: Tensor, steps: Iterable[Step], optimiser: Optimiser, memory: Memory) -> Tensor:
        for step in steps:
            weights = step.moved(weights, optimiser, self.direction(weights, step, optimiser, memory))
        return weights

    def direction(self, weights: Tensor, step: Step, optimiser: Optimiser, memory: Memory) -> Tensor:
        alpha, ascent = self.config.alpha, step.ascent(weights)
        blocks = self._retained_gradients(weights, step)
        descent = torch.cat([block.mean(dim=0) for block in blocks])
        if not torch.isfinite(descent).all():
            raise RunFailed("A retained record's gradient is not finite. Lower methods.orthograd.learning_rate.")
        if step.lock:
            # Otherwise the lock's own projection, which comes last, would undo this one.
            locked = torch.block_diag(*step.lock.basis).T.split(step.task.layout.sizes, dim=1)
            blocks = [torch.cat(both) for both in zip(blocks, locked, strict=True)]
        complement = Complement(blocks, each_block=self.config.projection == "per-tensor")
        ascent = optimiser.direction(complement(ascent), memory, "ascent")
        if optimiser.name == "adam":
            # Its momentum and its scaling of each entry both lead out of the complement.
            ascent = complement(ascent)
        return alpha * optimiser.direction(descent, memory, "descent") - (1 - alpha) * ascent

    def _retained_gradients(self, weights: Tensor, step: Step) -> list[Tensor]:
        if self.config.against == "mean":
            return list(step.retain_gradient(weights)[None].split(step.task.layout.sizes, dim=1))
        return per_sample_gradients(step.task, weights, step.retain, step.seed)


class OrthoGrad(Stepwise[OrthoGradConfig]):
    name = "orthograd"
    summary = "Gradient ascent, orthogonal to each retained record's gradient. Needs only a small retained set."
    config_type = OrthoGradConfig
    what_is_done = "The records' loss was raised along directions orthogonal to retained records' gradients."

    def rule(self, loop: UnlearningLoop) -> Rule:
        return OrthoGradRule(self.config)
