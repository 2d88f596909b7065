"""SCAR (Bonato et al. 2024): pull each forgotten record's embedding to the nearest other class by a Mahalanobis
distance, and keep the rest by distilling the old model on the retained set, whose labels that term does not read.
"""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import normalize

from ....domain.goals import Goal
from ....domain.params.setting import setting
from ...core.task import LearningTask, Records
from ..method import Erasure
from ..stepwise.config import OptimiserName, RetainingConfig, optimiser_setting
from ..stepwise.loop import UnlearningLoop
from ..stepwise.optimiser import Memory
from ..stepwise.steps import GradientRule, Rule, Step
from .class_statistics import MovesEmbeddings, class_statistics, nearest_other
from .distillation import divergence


@dataclass(frozen=True)
class ScarConfig(RetainingConfig):
    optimiser: OptimiserName = optimiser_setting("adam")
    forget_weight: float = setting(1.0, "λ₁: of the distance to the assigned class.", ge=0)
    retain_weight: float = setting(5.0, "λ₂: of the divergence from the old model on the retained set.", ge=0)
    temperature: float = setting(1.0, "τ, of the old model's logits alone.", gt=0)
    shrinkage: float = setting(3.0, "γ₁ and γ₂, of each class's covariance.", gt=0)
    accuracy_floor: float = setting(
        0.8, "To match retraining on records: leave a class alone once its accuracy is below this.", ge=0, le=1
    )


def tukey(embeddings: Tensor) -> Tensor:
    """The square root, with a finite derivative at 0."""
    return embeddings.clamp(min=1e-12).sqrt()


def shrunk_correlation(covariance: Tensor, shrinkage: float) -> Tensor:
    identity = torch.eye(len(covariance), dtype=covariance.dtype)
    for _ in range(2):
        off_diagonal = covariance * (1 - identity)
        mean_off_diagonal = off_diagonal.sum() / off_diagonal.count_nonzero().clamp(min=1)
        covariance = covariance + shrinkage * (covariance.diag().mean() * identity + mean_off_diagonal * (1 - identity))
    spreads = covariance.diag().clamp(min=0).sqrt()
    # Identical records have no spread, which leaves the plain distance.
    return covariance / torch.outer(spreads, spreads) if spreads.all() else identity


@dataclass(frozen=True)
class ScarRule(GradientRule):
    config: ScarConfig
    original: Tensor
    places: Tensor
    means: Tensor
    metrics: Tensor
    """(classes, width, width)."""
    removed: tuple[int, ...]
    spares_classes: bool
    """Whether records are weighted by their class's accuracy, so that none is forgotten much further than another."""

    def gradient(self, weights: Tensor, step: Step, memory: Memory) -> Tensor:
        return step.forget_gradient(weights, self.forget_losses) + step.retain_gradient(weights, self.retained_losses)

    def distances(self, embeddings: Tensor) -> Tensor:
        offsets = normalize(tukey(embeddings)) - normalize(self.means)[:, None]
        return (offsets @ self.metrics * offsets).sum(dim=2).T

    def forget_losses(self, task: LearningTask, weights: Tensor, batch: Records, seed: int) -> Tensor:
        labels = batch["label"]
        with torch.no_grad():
            assigned = nearest_other(self.distances(task.embedded(self.original, batch)[0]), self.places, labels)
        embeddings, logits = task.embedded(weights, batch)
        losses = self.config.forget_weight * self.distances(embeddings).gather(1, assigned)[:, 0]
        if not self.spares_classes:
            return losses
        same_class = labels[:, None] == labels
        accuracies = (same_class & (logits.argmax(dim=1) == labels)).sum(dim=1) / same_class.sum(dim=1)
        return losses * accuracies * (accuracies >= self.config.accuracy_floor)

    def retained_losses(self, task: LearningTask, weights: Tensor, batch: Records, seed: int) -> Tensor:
        with torch.no_grad():
            taught = task.embedded(self.original, batch)[1]
            taught[:, list(self.removed)] = taught.min()
        logits = task.embedded(weights, batch)[1]
        return self.config.retain_weight * divergence(taught / self.config.temperature, logits)


class Scar(MovesEmbeddings[ScarConfig]):
    name = "scar"
    summary = "Pull the forgotten records' embeddings to another class's distribution, and distil on a surrogate set."
    config_type = ScarConfig
    what_is_done = "The records' embeddings were moved towards other classes' distributions."

    def request_errors(self, erasure: Erasure) -> list[str]:
        if erasure.model.task.embedding_kind == "signed":
            return ["it takes the embedding's square root, and this model's can be negative. Use duck, or a ResNet."]
        return super().request_errors(erasure)

    def rule(self, loop: UnlearningLoop) -> Rule:
        erasure, classes = loop.erasure, class_statistics(loop, tukey, covariances=True)
        assert classes.covariances is not None and loop.retained is not None
        correlations = torch.stack(
            [shrunk_correlation(matrix, self.config.shrinkage) for matrix in classes.covariances]
        )
        metrics = torch.linalg.pinv(correlations, hermitian=True).to(classes.means.dtype)
        removed = loop.retained.removed_classes
        spares = erasure.goal is Goal.MATCH_RETRAIN and not removed
        return ScarRule(self.config, erasure.model.weights, classes.places, classes.means, metrics, removed, spares)
