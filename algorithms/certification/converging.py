"""The residual route's solver: any that ends with a gradient within the tolerance will do."""

from ...domain.errors import RunFailed
from ...domain.progress import progress
from ..federation.fedavg import average, collect_gradients
from ..federation.federation import Federation
from ..models.model import Model

MAX_ROUNDS = 2000


def converge(federation: Federation, model: Model, tolerance: float) -> Model:
    """Gradient rounds with Barzilai and Borwein's step size."""
    gradient, step = average(collect_gradients(federation, model).values()), model.task.default_learning_rate
    for index in range(MAX_ROUNDS):
        if gradient.norm() <= tolerance:
            return model
        progress.debug("Gradient round %d", index + 1)
        move = -step * gradient
        model = model.with_weights(model.weights + move)
        previous, gradient = gradient, average(collect_gradients(federation, model).values())
        if (curvature := move.dot(gradient - previous).item()) > 0:
            step = curvature / (gradient - previous).square().sum().item()
    raise RunFailed(
        f"The gradient is still {gradient.norm():.2g} after {MAX_ROUNDS} rounds, and a certificate needs "
        f"{tolerance:.2g}. Raise certification.sigma or model.ridge."
    )
