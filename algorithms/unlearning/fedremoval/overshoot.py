"""Whether the server has enough public records for its Newton step, judged by cross-validation."""

import torch
from torch import Tensor

from ...core.task import LearningTask
from ...models.classify.curvature import Curvature

HARMFUL = 2.0
_FOLDS = 10
# Each fold of a network costs an iterative solve. These many held-out records settle the estimate.
_ENOUGH_HELD_OUT = 200
_TOLERANCE = 0.02


def held_out_overshoot(task: LearningTask, features: Tensor, gradient: Tensor) -> float:
    """vᵀHv on records that the step v was not computed from, over the vᵀg that it assumed. Above 2 the loss rises."""
    actual = assumed = 0.0
    fold_of = torch.arange(len(features)) % _FOLDS
    for fold in fold_of.unique():
        step = Curvature.of(task, features[fold_of != fold]).solve(gradient, _TOLERANCE)
        actual += step.dot(Curvature.of(task, features[fold_of == fold]).times(step)).item()
        assumed += step.dot(gradient).item()
        if task.starts_pretrained and (fold_of <= fold).sum() >= _ENOUGH_HELD_OUT:
            break
    return actual / assumed if assumed else 1.0
