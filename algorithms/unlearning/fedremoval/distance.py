"""How far the step can have ended from the retained records' optimum, from what the server holds alone."""

from torch import Tensor


def distance_at_most(step: Tensor, gradient: Tensor, ridge: float) -> float:
    """The exact step is H⁻¹g, and H ⪰ μI puts it in the ball of centre g/2μ and radius ‖g‖/2μ.

    Such matrices fill that ball, so no smaller bound follows without the clients' curvature.
    """
    centre = gradient / (2 * ridge)
    return ((step - centre).norm() + centre.norm()).item()
