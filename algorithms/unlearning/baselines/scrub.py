"""SCRUB (Kurmanji et al. 2023): move away from the old model on the forgotten records, and back to it on the retained.

A forget client's turn is SCRUB's epoch: all its ascent steps, then all its descent steps, with one optimiser. The
ascent has no gradient until a descent has moved the student off the teacher.
"""

from collections.abc import Iterable
from dataclasses import dataclass

import torch
from torch import Tensor

from ....domain.params.setting import setting
from ....domain.task_kinds import Trait, tasks_with
from ...core.task import LearningTask, Records
from ..stepwise.config import OptimiserName, RetainingConfig, optimiser_setting
from ..stepwise.loop import UnlearningLoop
from ..stepwise.method import Stepwise
from ..stepwise.optimiser import Memory, Optimiser
from ..stepwise.steps import Rule, Step
from .distillation import divergence


@dataclass(frozen=True)
class ScrubConfig(RetainingConfig):
    optimiser: OptimiserName = optimiser_setting("adam")
    temperature: float = setting(2.0, "τ, of both models' logits.", gt=0)
    loss_weight: float = setting(1.0, "γ: of the task's loss on the retained set.", ge=0)
    distillation_weight: float = setting(0.5, "Of the divergence from the old model on the retained set.", ge=0)
    ascent_steps: int | None = setting(None, "After this many steps, only descend. null: never.", ge=1)


@dataclass(frozen=True)
class ScrubRule(Rule):
    config: ScrubConfig
    teacher: Tensor

    def advance(self, weights: Tensor, steps: Iterable[Step], optimiser: Optimiser, memory: Memory) -> Tensor:
        turn, done = list(steps), int(memory.get("steps", 0))
        memory["steps"] = torch.tensor(done + len(turn))
        ascending = len(turn) if self.config.ascent_steps is None else max(self.config.ascent_steps - done, 0)
        for step in turn[:ascending]:
            # At the teacher only rounding is left of the gradient, which Adam would blow up to a full step.
            if not torch.equal(weights, self.teacher):
                gradient = -step.ascent(weights, self.distances)
                weights = step.moved(weights, optimiser, optimiser.direction(gradient, memory))
        for step in turn:
            gradient = step.retain_gradient(weights, self.retained_losses)
            weights = step.moved(weights, optimiser, optimiser.direction(gradient, memory))
        return weights

    def distances(self, task: LearningTask, weights: Tensor, batch: Records, seed: int) -> Tensor:
        """τ² times each record's divergence from the teacher, as a mean over its steps."""
        temperature = self.config.temperature
        with torch.no_grad():
            taught = task.logits(self.teacher, batch, seed)[0]
        logits, mask = task.logits(weights, batch, seed)
        each_step = divergence(taught / temperature, logits / temperature) * mask
        return temperature**2 * each_step.sum(dim=1) / mask.sum(dim=1)

    def retained_losses(self, task: LearningTask, weights: Tensor, batch: Records, seed: int) -> Tensor:
        distances = self.distances(task, weights, batch, seed)
        return self.config.loss_weight * task.losses(weights, batch, seed) + self.config.distillation_weight * distances


class Scrub(Stepwise[ScrubConfig]):
    name = "scrub"
    summary = "Distil from the old model: away from it on the forgotten records, towards it on a retained set."
    tasks = tasks_with(Trait.LOGITS)
    config_type = ScrubConfig
    what_is_done = "The model was trained to differ from the old one on the records, and to agree on a retained set."

    def rule(self, loop: UnlearningLoop) -> Rule:
        return ScrubRule(self.config, loop.erasure.model.weights)
