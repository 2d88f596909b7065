"""DUCK (Cotogni et al. 2023): pull each forgotten record's embedding to the nearest centroid of another class."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy, normalize

from ....domain.params.setting import setting
from ...core.task import LearningTask, Records
from ..stepwise.config import OptimiserName, RetainingConfig, optimiser_setting
from ..stepwise.loop import UnlearningLoop
from ..stepwise.optimiser import Memory
from ..stepwise.steps import GradientRule, Rule, Step
from .class_statistics import ClassStatistics, MovesEmbeddings, class_statistics, nearest_other

_FINISHING_RATES = (1 / 4, 1 / 8)
"""Fractions of the learning rate in the two gentle passes: a cosine schedule from a quarter."""


@dataclass(frozen=True)
class DuckConfig(RetainingConfig):
    optimiser: OptimiserName = optimiser_setting("adam")
    forget_weight: float = setting(1.0, "λ₁: of the cosine distance to the assigned centroid.", ge=0)
    retain_weight: float = setting(1.4, "λ₂: of the cross-entropy on the retained set.", ge=0)
    temperature: float = setting(2.0, "τ, of the retained records' logits.", gt=0)
    finish: bool = setting(True, "After the stop, make two gentle passes with λ₁/10, within max_steps.")


@dataclass(frozen=True)
class DuckRule(GradientRule):
    config: DuckConfig
    original: Tensor
    classes: ClassStatistics

    def gradient(self, weights: Tensor, step: Step, memory: Memory) -> Tensor:
        return step.forget_gradient(weights, self.forget_losses) + step.retain_gradient(weights, self.retained_losses)

    def distances(self, embeddings: Tensor) -> Tensor:
        return 1 - normalize(embeddings) @ normalize(self.classes.means).T

    @torch.no_grad()
    def assigned(self, task: LearningTask, batch: Records) -> Tensor:
        """Each record's centroid, chosen by the old model, so that it is the same in every batch."""
        distances = self.distances(task.embedded(self.original, batch)[0])
        return nearest_other(distances, self.classes.places, batch["label"])

    def forget_losses(self, task: LearningTask, weights: Tensor, batch: Records, seed: int) -> Tensor:
        distances = self.distances(task.embedded(weights, batch)[0])
        return self.config.forget_weight * distances.gather(1, self.assigned(task, batch))[:, 0]

    def retained_losses(self, task: LearningTask, weights: Tensor, batch: Records, seed: int) -> Tensor:
        logits = task.embedded(weights, batch)[1] / self.config.temperature
        return self.config.retain_weight * cross_entropy(logits, batch["label"], ignore_index=-1, reduction="none")


class Duck(MovesEmbeddings[DuckConfig]):
    name = "duck"
    summary = "Pull the forgotten records' embeddings to the nearest centroid of another class."
    config_type = DuckConfig
    what_is_done = "The records' embeddings were moved towards other classes' centroids."

    def rule(self, loop: UnlearningLoop) -> Rule:
        return DuckRule(self.config, loop.erasure.model.weights, class_statistics(loop, torch.clone, covariances=False))

    def finish(self, loop: UnlearningLoop, rule: Rule) -> None:
        assert isinstance(rule, DuckRule)
        if not self.config.finish:
            return
        gentle = replace(self.config, forget_weight=self.config.forget_weight / 10, retain_weight=1.0)
        optimiser, loop.memory = loop.optimiser, {}
        for rate in _FINISHING_RATES:
            loop.optimiser = replace(optimiser, learning_rate=rate * optimiser.learning_rate)
            loop.take_round(replace(rule, config=gentle), loop.steps_in_a_pass)
        loop.optimiser = optimiser
