"""The residual route's solver. The proof asks only that it end with a gradient within the tolerance."""

from collections.abc import Callable

from torch import Tensor

from ...domain.errors import RunFailed
from ...domain.progress import progress
from ..core.conjugate_gradient import conjugate_gradient
from ..core.model import Model
from ..federation.fedavg import average, collect_gradients
from ..federation.federation import Federation
from ..federation.scope import Part
from ..models.classify.curvature import Curvature
from ..models.classify.task import Classify

MAX_ROUNDS = 2000
_PRECONDITIONER_TOLERANCE = 0.1
# Conjugate gradients track the gradient by a recurrence, so they aim a little lower than what is then measured.
_AIM = 0.9

GradientAt = Callable[[Tensor], Tensor]


def converge(federation: Federation, model: Model, tolerance: float) -> Model:
    """Rounds in which every client sends its gradient, until the mean of them is within the tolerance."""

    def gradient_at(weights: Tensor) -> Tensor:
        progress.debug("Gradient round")
        return average(collect_gradients(federation, model.with_weights(weights)).values())

    task, model = model.task, model.with_weights(model.weights.double())
    if isinstance(task, Classify) and task.settings.is_quadratic:
        curvature = Curvature.of(task, federation.server.records(task, Part.PUBLIC)["features"])
        weights, gradient = _newton_steps(gradient_at, model.weights, tolerance, curvature)
    else:
        weights, gradient = _secant_steps(gradient_at, model.weights, tolerance, task.default_learning_rate)
    if not gradient.norm() <= tolerance:
        raise RunFailed(
            f"The gradient did not come within {tolerance:.2g} in the {MAX_ROUNDS} rounds allowed, so no certificate "
            "can be given. Raise certification.sigma or model.ridge."
        )
    return model.with_weights(weights)


def _newton_steps(
    gradient_at: GradientAt, weights: Tensor, tolerance: float, curvature: Curvature
) -> tuple[Tensor, Tensor]:
    """Conjugate gradients with the server's Hessian as preconditioner, so the first direction is FedRemoval's step."""
    gradient = gradient_at(weights)
    if gradient.norm() <= tolerance:
        return weights, gradient
    step = conjugate_gradient(
        # On a quadratic, the difference of two gradients is the Hessian's product.
        lambda direction: gradient_at(weights + direction) - gradient,
        gradient,
        tolerance=_AIM * tolerance,
        max_steps=MAX_ROUNDS,
        precondition=lambda residual: curvature.solve(residual, _PRECONDITIONER_TOLERANCE),
    )
    return weights - step, gradient_at(weights - step)


def _secant_steps(gradient_at: GradientAt, weights: Tensor, tolerance: float, step: float) -> tuple[Tensor, Tensor]:
    """Gradient descent with Barzilai and Borwein's step size."""
    gradient = gradient_at(weights)
    for _ in range(MAX_ROUNDS):
        if not gradient.norm() > tolerance:
            break
        move = -step * gradient
        weights = weights + move
        previous, gradient = gradient, gradient_at(weights)
        if (curvature := move.dot(gradient - previous).item()) > 0:
            step = curvature / (gradient - previous).square().sum().item()
    return weights, gradient
