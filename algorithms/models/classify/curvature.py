"""The Hessian H = mean JᵀJ + μI of a quadratic loss on some records. It depends on neither labels nor weights."""

from abc import ABC, abstractmethod
from functools import cached_property

import torch
from torch import Tensor

from ...core.conjugate_gradient import conjugate_gradient
from ...core.task import LearningTask
from .linearised import Linearised, gram_product
from .task import Classify

MAX_STEPS = 2000


class Curvature(ABC):
    @staticmethod
    def of(task: LearningTask, features: Tensor) -> "Curvature":
        assert isinstance(task, Classify) and task.settings.is_quadratic
        if isinstance(task.head, Linearised):
            return _MatrixFree(task.head, features, task.ridge)
        return _Dense(features, task.ridge)

    @abstractmethod
    def times(self, vector: Tensor) -> Tensor: ...

    @abstractmethod
    def solve(self, vector: Tensor, tolerance: float) -> Tensor:
        """H⁻¹ times the vector. An iterative solve stops at a residual of `tolerance` times the vector's length."""


class _Dense(Curvature):
    """A linear head, whose classes all share one small block."""

    def __init__(self, features: Tensor, ridge: float) -> None:
        self.block = features.T @ features / max(len(features), 1)
        self.block.diagonal().add_(ridge)

    def times(self, vector: Tensor) -> Tensor:
        return (vector.view(-1, len(self.block)) @ self.block).reshape(-1)

    def solve(self, vector: Tensor, tolerance: float) -> Tensor:
        return torch.cholesky_solve(vector.view(-1, len(self.block)).T, self._factor).T.reshape(-1)

    @cached_property
    def _factor(self) -> Tensor:
        return torch.linalg.cholesky(self.block)


class _MatrixFree(Curvature):
    def __init__(self, head: Linearised, features: Tensor, ridge: float) -> None:
        self.gram = gram_product(head.network, head.pretrained.weights.to(head.dtype), features)
        self.ridge = ridge

    def times(self, vector: Tensor) -> Tensor:
        return self.gram(vector) + self.ridge * vector

    def solve(self, vector: Tensor, tolerance: float) -> Tensor:
        return conjugate_gradient(self.times, vector, tolerance=tolerance * vector.norm().item(), max_steps=MAX_STEPS)
