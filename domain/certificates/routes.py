"""The ways in which an erasure is proved to end near retraining. Each record holds every input of its proof.

These are stored in receipts: no field is ever removed or given another meaning, and a new one has a default.
"""

from dataclasses import astuple, dataclass
from math import inf, isclose, sqrt
from typing import ClassVar, Literal

from .bounds import UNIT_ROUNDOFF, Coupling, power
from .constants import Constants, NetworkLoss, ProvedLoss


@dataclass(frozen=True, kw_only=True)
class Residual:
    """Training and unlearning both end where the gradient of a μ-strongly convex loss is at most `tolerance`."""

    route: Literal["residual"] = "residual"
    tolerance: float
    strong_convexity: float
    tail: ClassVar[float] = 0.0

    def bounds(self) -> dict[str, float]:
        return {"always": 2 * self.tolerance / self.strong_convexity}

    @property
    def sensitivity(self) -> float:
        return self.bounds()["always"]

    def errors(self) -> list[str]:
        return [] if self.strong_convexity > 0 else ["the loss is not strongly convex."]


@dataclass(frozen=True, kw_only=True)
class Descent:
    """`replayed` rounds on the retained records, from a checkpoint (r2d) or from the last weights (d2d)."""

    route: Literal["r2d", "d2d"]
    sampling: Literal["fedavg", "sgd", "full_batch"]
    learning_rate: float
    rounds: int
    replayed: int
    local_steps: int
    batch_size: int
    records: int
    """The number of records that training began with."""
    removed: int
    """How many of those this erasure and all before it have removed."""
    tail: float
    """δ₁: the chance, over the secret batches of sgd, that the distance is above the bound."""
    constants: Constants
    loss: ProvedLoss | None
    """What the constants follow from. None where they are only estimated."""
    first: bool = True
    """No erasure came between training and this one."""
    trained_in: Literal["unstated", "float32", "float64"] = "unstated"
    """The arithmetic behind the starting weights. Where it is unstated, the bound leaves rounding out."""
    width: int = 0
    """The number of features."""

    def bounds(self) -> dict[str, float]:
        """Each one that applies, by name. All are valid, and the least is used."""
        coupling = self._coupling
        start = coupling.head_start() if self.route == "d2d" else 0.0
        if self.sampling != "sgd":
            return {"always": start + coupling.drift(), "diameter": coupling.diameter()}
        return {
            "bernstein": start + coupling.bernstein(self.tail),
            "markov": start + coupling.drift() / self.tail,
            "unprojected": self._unprojected(coupling),
            "always": start + coupling.worst_drift(),
            "diameter": coupling.diameter(),
        }

    @property
    def sensitivity(self) -> float:
        return min(self.bounds().values()) + self.rounding

    @property
    def rounding(self) -> float:
        """How far rounding can have moved this run and a retraining, together, from exact arithmetic."""
        if self.trained_in == "unstated" or self.loss is None:
            return 0.0
        coupling, terms = self._coupling, self.records + self.batch_size + self.width + self.loss.classes
        terms += self.loss.hidden if isinstance(self.loss, NetworkLoss) else 0
        in_double, trained = (
            coupling.rounding(UNIT_ROUNDOFF[precision] * terms * sqrt(self.loss.classes))
            for precision in ("float64", self.trained_in)
        )
        # The replay is in double precision. It contracts the errors of a training that was not, or starts afresh.
        is_afresh = self.route == "r2d" and self.replayed == self.rounds
        inherited = self.trained_in == "float32" and not is_afresh
        return 2 * in_double + (trained * power(coupling.contraction, coupling.replayed) if inherited else 0.0)

    @property
    def _coupling(self) -> Coupling:
        return Coupling(
            constants=self.constants,
            step=self.learning_rate,
            steps=self.rounds * self.local_steps,
            replayed=self.replayed * self.local_steps,
            fraction=self.removed / self.records,
            batch=self.batch_size,
        )

    def errors(self) -> list[str]:
        if self.loss is None:
            return ["the constants are estimates, which prove nothing."]
        if self.loss.clip_norm <= 0 or self.loss.classes < 1 or self.loss.radius == 0:
            return ["the clipping norm, the radius and the number of classes must be above 0."]
        proved = self.loss.constants()
        pairs = zip(astuple(self.constants), astuple(proved), strict=True)
        rules = {
            "the constants are not those of the loss.": all(_same(stated, due) for stated, due in pairs),
            "the gradients have no bound.": proved.gradient < inf,
            f"the step size {self.learning_rate:g} is not above 0 and within its limit, {proved.step_limit:g}.": (
                0 < self.learning_rate <= proved.step_limit
            ),
            "d2d needs a strongly convex loss.": self.route == "r2d" or proved.strong_convexity > 0,
            "a network must be trained in double precision.": proved.convex or self.trained_in == "float64",
            "more rounds were replayed than trained.": self.replayed <= self.rounds,
            "no record is retained.": self.removed < self.records,
            "batches and rounds must hold at least one record and one step.": min(self.batch_size, self.local_steps)
            > 0,
            "only fedavg takes more than one step a round.": self.sampling == "fedavg" or self.local_steps == 1,
            "sgd needs a tail between 0 and 1.": self.sampling != "sgd" or 0 < self.tail < 1,
        }
        return [error for error, holds in rules.items() if not holds]

    def _unprojected(self, coupling: Coupling) -> float:
        """For a loss that is never negative, ‖∇ℓ‖² ≤ 2Lℓ, which gives every constant that these bounds ask for."""
        gap, convexity = self.constants.initial_loss, self.constants.strong_convexity
        if gap is None or not convexity or not self.constants.convex:
            return inf
        floor = 2 * self.constants.smoothness * gap
        if self.route == "r2d":
            growth = self.constants.smoothness / convexity
            return coupling.unprojected_drift(growth=growth, floor=floor, gap=gap) / self.tail
        if not self.first:
            return inf
        return coupling.unprojected_descent(spread=sqrt(floor), distance=sqrt(2 * gap / convexity)) / sqrt(self.tail)


Route = Residual | Descent


def _same(stated: float | None, due: float | None) -> bool:
    return stated is due if stated is None or due is None else isclose(stated, due, rel_tol=1e-12)
