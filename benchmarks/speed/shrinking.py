"""A task that costs almost nothing to train, and whose result still depends on every message of every round."""

from torch import Tensor

from rescind.algorithms.core.task import Records
from rescind.algorithms.models.retrieval.task import Retrieve


class Shrink(Retrieve):
    """One step multiplies the weights by 1 − learning rate × records."""

    def direct_gradient(self, weights: Tensor, batch: Records, seed: int = 0) -> Tensor:
        return weights * len(batch)
