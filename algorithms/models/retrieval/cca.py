"""Closed-form adapters: each tower's embedding is projected on the canonical directions, and kept beside that."""

from collections.abc import Mapping
from math import sqrt
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import linear, normalize

from ...core.layout import Layout
from ...core.task import Records
from .columns import TOWERS
from .encoder import DualEncoder
from .task import Retrieve


class Cca(Retrieve):
    """A pair's score is the projections' cosine plus `frozen_weight` times the frozen towers', over 1 plus that."""

    def __init__(self, encoder: DualEncoder, regulariser: float = 1.0, frozen_weight: float = 1.0) -> None:
        super().__init__(encoder)
        self.regulariser, self.frozen_weight = regulariser, frozen_weight
        shapes = {"weight": (self.width, self.width), "bias": (self.width,)}
        self.layout = Layout({f"{tower}.{name}": shape for tower in TOWERS for name, shape in shapes.items()})

    def to_json(self) -> dict[str, Any]:
        return {**super().to_json(), "cca": {"regulariser": self.regulariser, "frozen_weight": self.frozen_weight}}

    def initial_weights(self, seed: int) -> Tensor:
        """Nothing is projected, so this is the frozen model."""
        return torch.zeros(self.layout.size)

    def adapted(self, tensors: Mapping[str, Tensor], tower: str, frozen: Tensor) -> Tensor:
        projected = linear(frozen, tensors[f"{tower}.weight"], tensors[f"{tower}.bias"])
        return torch.cat([normalize(projected), sqrt(self.frozen_weight) * frozen], dim=1)

    def factors(self, weights: Tensor) -> dict[str, Tensor]:
        return self.layout.unflatten(weights)

    def direct_gradient(self, weights: Tensor, batch: Records, seed: int = 0) -> None:
        return None

    def export(self, weights: Tensor, folder: Path) -> None:
        """It is no LoRA, so PEFT has no format for it."""
