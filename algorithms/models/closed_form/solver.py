"""The seam between a closed-form model and the methods that erase from it."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Any, ClassVar

from torch import Tensor

from ....domain.params import Params
from ...core.model import Model
from ...core.state_store import StateStore
from ...federation.federation import Federation

STATISTICS = "statistics"
TOLERANCE = 1e-6
MISFIT = "the stored statistics do not fit the rows. Use `--method retrain`."


class Solver(ABC):
    subtracts: ClassVar[bool] = False
    """Whether it keeps one total, which added and forgotten records change at a cost in proportion to them."""

    def __init__(self, params: Params) -> None:
        self.params = params

    @abstractmethod
    def solve(self, federation: Federation, state_store: StateStore) -> Model:
        """The model of the retained records. It brings the stored statistics up to date, and asks whom it must."""

    @abstractmethod
    def check(
        self, federation: Federation, state_store: StateStore, model: Model, changed: list[str]
    ) -> dict[str, Any]:
        """Hold what `solve` gave against the rows of at least the changed clients. Returns the evidence, or raises."""

    def forget(self, federation: Federation, state_store: StateStore, model: Model) -> None:
        """Take the forgotten records out of the statistics, after another method has made the model."""
        self.solve(federation, state_store)

    def errors_in_full(self, federation: Federation, state_store: StateStore, model: Model) -> Iterator[str]:
        """Whatever `check` leaves to `verify`, because it would cost a retraining."""
        return iter(())

    def newton_step(self, federation: Federation, state_store: StateStore, model: Model) -> Model | None:
        """The minimum on the model's own features, if the statistics hold a Hessian that public records cannot give."""
        return None

    def gradient(self, federation: Federation, state_store: StateStore, model: Model) -> Tensor:
        """The gradient of a head's objective on the retained records, from the statistics."""
        raise NotImplementedError
