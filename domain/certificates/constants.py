"""What the proofs assume of each record's loss, and the models for which it is provable."""

from dataclasses import dataclass
from math import inf, log, sqrt
from typing import Literal


@dataclass(frozen=True, kw_only=True)
class Constants:
    gradient: float
    """G: the longest gradient of one record's loss. The ridge, which all records share, is left out."""
    smoothness: float
    """L: the Lipschitz constant of that gradient, with the ridge."""
    strong_convexity: float = 0.0
    """μ."""
    convex: bool = False
    reach: float | None = None
    """R: no iterate is further than this from zero, where a linear head starts."""
    initial_loss: float | None = None
    """F₀: the highest loss at the initial weights, for unprojected runs on a loss that is never negative."""
    weak_convexity: float | None = None
    """m: no Hessian has an eigenvalue below −m. None where nothing better than L is known."""

    @property
    def step_limit(self) -> float:
        """The largest step size for which `contraction` holds."""
        if self.weak_convexity is not None:
            return 2 / self.smoothness
        return 2 / (self.smoothness + self.strong_convexity) if self.convex else inf

    def contraction(self, step: float) -> float:
        """ρ: one gradient step multiplies the distance between two runs by at most this."""
        if self.convex:
            return 1 - step * self.strong_convexity
        return 1 + step * (self.smoothness if self.weak_convexity is None else self.weak_convexity)


@dataclass(frozen=True, kw_only=True)
class LinearLoss:
    """A linear head that starts at zero, on features no longer than `clip_norm`, with the ridge on every weight."""

    kind: Literal["softmax", "squared"]
    clip_norm: float
    ridge: float
    classes: int
    radius: float | None = None
    """The radius of the ball that the weights are projected on."""

    def constants(self) -> Constants:
        softmax, norm = self.kind == "softmax", self.clip_norm
        gradient_at_zero = sqrt(2) * norm if softmax else norm
        initial_loss = log(self.classes) if softmax else 0.5
        # A step moves ‖w‖ to at most (1 − ημ)‖w‖ + η‖∇ℓ(0)‖, so the ridge alone keeps it within ‖∇ℓ(0)‖/μ.
        reach = min(self.radius or inf, gradient_at_zero / self.ridge if self.ridge else inf)
        return Constants(
            gradient=gradient_at_zero if softmax else norm * (reach * norm + 1),
            smoothness=norm**2 / (2 if softmax else 1) + self.ridge,
            strong_convexity=self.ridge,
            convex=True,
            reach=reach if reach < inf else None,
            initial_loss=None if self.radius else initial_loss,
        )


@dataclass(frozen=True, kw_only=True)
class NetworkLoss:
    """Cross-entropy of an MLP with one hidden layer of SmeLU units, whose weights stay in a ball around zero."""

    kind: Literal["smooth_mlp"] = "smooth_mlp"
    clip_norm: float
    ridge: float
    classes: int
    radius: float
    hidden: int

    def constants(self) -> Constants:
        norm, radius = self.clip_norm, self.radius
        # The squared norm of the outputs' Jacobian, and what the outputs' own curvature adds to the loss's.
        jacobian = (radius * norm + sqrt(self.hidden) / 4) ** 2 + 1
        bending = sqrt(2) * (norm + radius * norm**2 / 2)
        return Constants(
            gradient=sqrt(2 * jacobian),
            smoothness=jacobian / 2 + bending + self.ridge,
            reach=radius,
            weak_convexity=max(bending - self.ridge, 0.0),
        )


ProvedLoss = LinearLoss | NetworkLoss
