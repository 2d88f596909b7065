"""The decomposition within each layer: spare the input directions on which all updates act.

An update of a layer is a sum of products of a gradient and an input, and inputs have much in common. Along those few
directions the forgotten and the retained records pull against each other, so either side's sum is large and means
little. Cutting it moves every embedding at once, which flattens the loss and slows the repair.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from statistics import fmean

import torch
from torch import Tensor

from ...core.layout import Layout

_TIMES_THE_MEAN = 5
"""Unless some direction has this much energy, the inputs share little, and sparing any would only weaken the cut."""


@dataclass(frozen=True)
class SharedInputs:
    layout: Layout
    directions: Mapping[str, Tensor]
    """For each matrix of the layout, orthonormal columns."""
    energy: float = 0.0
    """The share of a layer's updates that acts on them, on average."""

    @classmethod
    def of(cls, layout: Layout, updates: Iterable[Tensor], most_energy: float) -> "SharedInputs":
        """The leading right singular vectors of each layer's stacked updates."""
        grams: dict[str, Tensor] = {}
        for update in updates:
            for name, matrix in layout.unflatten(update).items():
                if matrix.ndim == 2:
                    grams[name] = grams.get(name, 0) + (matrix.T @ matrix).double()
        directions, shares = {}, []
        for name, gram in grams.items():
            values, vectors = (part.flip(-1) for part in torch.linalg.eigh(gram))
            leads = (values.cumsum(0) - values < most_energy * values.sum()) & (
                values[0] > _TIMES_THE_MEAN * values.mean()
            )
            directions[name] = vectors[:, leads].float()
            shares.append((values[leads] / values.sum()).sum().item())
        return cls(layout, directions, fmean(shares or [0]))

    def spared(self, change: Tensor) -> Tensor:
        """The change of weights, without any effect on these inputs."""
        parts = self.layout.unflatten(change)
        without = {name: parts[name] - parts[name] @ kept @ kept.T for name, kept in self.directions.items()}
        return self.layout.flatten(parts | without)
