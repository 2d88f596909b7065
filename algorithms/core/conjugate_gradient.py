"""Solve Hv = b for a positive definite H that is known only by its products."""

from collections.abc import Callable

import torch
from torch import Tensor

LinearMap = Callable[[Tensor], Tensor]


def conjugate_gradient(
    times: LinearMap, target: Tensor, *, tolerance: float, max_steps: int, precondition: LinearMap | None = None
) -> Tensor:
    """Stops once ‖b − Hv‖ ≤ tolerance, or at `max_steps`: a caller that depends on which must check.

    Polak and Ribière's update lets the preconditioner be an inexact solve.
    """
    solution, direction, residual = torch.zeros_like(target), torch.zeros_like(target), target
    change, alignment = torch.zeros_like(target), 1.0
    for _ in range(max_steps):
        if not residual.norm() > tolerance:
            break
        guess = precondition(residual) if precondition else residual
        direction = guess + guess.dot(change) / alignment * direction
        alignment, image = guess.dot(residual), times(direction)
        length = alignment / direction.dot(image)
        change = -length * image
        solution, residual = solution + length * direction, residual + change
    return solution
