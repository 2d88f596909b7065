"""The two towers as a frozen part and an adapted part, wherever the adapters sit."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

import pyarrow as pa
import torch
from torch import Tensor
from torch.nn.functional import normalize

from ....domain.params.retrieval import LoraParams
from ....domain.records import JsonRecord
from ...core.devices import compute_device
from ...core.feature_cache import FeatureCache
from ...core.layout import Shapes
from ..adapters.adapted_backbone import AdaptedBackbone, load_adapted
from ..adapters.lora import A, seeded_a
from ..backbones.images import naming_the_bad_image
from ..backbones.sources import locate, require_weights
from .columns import EMBEDDING_COLUMNS, RAW_COLUMNS, Items, read_items, required_column
from .output_adapters import adapt_output, output_shapes


@dataclass(frozen=True)
class Backbone:
    name: str
    image_size: int | None
    weights_digest: str
    variances: Mapping[str, float]
    """The variance of each A inside its blocks."""


@dataclass(frozen=True)
class DualEncoder(JsonRecord):
    """Small enough to send: the backbone is named here, and loaded once by each process that needs it."""

    lora: LoraParams
    seed: int
    width: int
    shapes: Shapes
    """The shape of every A and B, trained or not."""
    backbone: Backbone | None = None

    @classmethod
    def on_backbone(cls, name: str, image_size: int | None, lora: LoraParams, seed: int) -> Self:
        full_name = locate(name).full_name
        loaded = load_adapted(full_name, image_size, lora, compute_device())
        shapes = loaded.shapes or output_shapes(loaded.width, lora.rank)
        backbone = Backbone(full_name, image_size, loaded.weights_digest, loaded.variances)
        return cls(lora, seed, loaded.width, shapes, backbone)

    @classmethod
    def on_embeddings(cls, width: int, lora: LoraParams, seed: int) -> Self:
        return cls(lora, seed, width, output_shapes(width, lora.rank))

    @property
    def in_blocks(self) -> bool:
        return self.lora.depth != "output"

    def seeded(self, seed: int) -> dict[str, Tensor]:
        """Every A. On a tower's output, A·x is about as long as x."""
        variances = self.backbone.variances if self.backbone else {}
        return {
            name: seeded_a(seed, name, shape, variances.get(name, 1 / self.lora.rank))
            for name, shape in self.shapes.items()
            if name.endswith(A)
        }

    def readable(self, tower: str) -> tuple[str, ...]:
        """The columns that can feed the tower, in order of preference."""
        raw = RAW_COLUMNS[tower] if self.backbone else ()
        return raw if self.in_blocks else (*raw, EMBEDDING_COLUMNS[tower])

    def read(self, tower: str, rows: pa.Table) -> Items:
        return read_items(rows, required_column(self.readable(tower), rows.column_names), self.width)

    def frozen(self, tower: str, items: Items, cache: FeatureCache) -> Tensor:
        """What the tower's first trained tensor receives from each item."""
        if isinstance(items.values, Tensor):
            return normalize(items.values)
        if not items.values:
            return torch.empty(0, self.width)
        loaded = self._loaded()
        with naming_the_bad_image(items.values if tower == "image" else ()):
            states = loaded.states(tower, items.values, self.seeded(self.seed), cache)
        return states if self.in_blocks else normalize(states)

    def adapted(self, tower: str, factors: Mapping[str, Tensor], frozen: Tensor) -> Tensor:
        """Embeddings, not normalised."""
        if not self.in_blocks:
            return adapt_output(tower, factors, frozen)
        return self._loaded().embed(tower, factors, frozen) if len(frozen) else torch.empty(0, self.width)

    def _loaded(self) -> AdaptedBackbone:
        assert self.backbone is not None
        loaded = load_adapted(self.backbone.name, self.backbone.image_size, self.lora, compute_device())
        require_weights(self.backbone.name, loaded.weights_digest, self.backbone.weights_digest)
        return loaded
