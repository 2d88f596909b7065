"""A head that reaches into the backbone: its last blocks, then a new softmax layer or the checkpoint's classifier.

Its features are what the first trained tensor receives, so everything before that runs once for each image.
"""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

import pyarrow as pa
import torch
from safetensors.torch import save_file
from torch import Tensor
from torch.nn.functional import linear, normalize

from ....domain import schema
from ....domain.errors import InputError
from ....domain.params import Params
from ....domain.params.retrieval import LoraParams
from ....domain.records import JsonRecord
from ...core.devices import compute_device
from ...core.feature_cache import FeatureCache
from ...core.layout import Shapes
from ..adapters.lora import ADAPTER_FOLDER, A, path_of, save_adapter, seeded_a
from ..backbones.images import naming_the_bad_image
from ..backbones.sources import locate, require_weights
from ..retrieval.columns import read_items
from .checkpoint_classes import CheckpointClasses
from .heads import Head
from .tuned_backbone import TOWER, TunedBackbone, load_tuned

BLOCK_FILE = "last_block.safetensors"
# A new softmax layer reads embeddings of this length, so that one learning rate suits every backbone.
EMBEDDING_LENGTH = 8.0


@dataclass(frozen=True)
class Tuning(JsonRecord):
    """Small enough to send: the backbone is named here, and loaded once by each process that needs it."""

    backbone: str
    image_size: int | None
    weights_digest: str
    lora: LoraParams | None
    """None trains the last block itself."""
    seed: int
    shapes: Shapes
    """The shape of every tensor that is put into the backbone, trained or not."""
    variances: Mapping[str, float]
    state_width: int
    width: int
    non_negative: bool
    classes: CheckpointClasses | None
    """Set when the checkpoint's own classifier is used."""

    @classmethod
    def of(cls, params: Params, columns: Collection[str]) -> Self:
        model = params.model
        if schema.IMAGE not in columns or not model.backbone:
            raise InputError(
                "model.fine_tune and model.head=pretrained run a backbone on images. "
                + ("Set model.backbone." if schema.IMAGE in columns else "The data has none: name data.columns.image.")
            )
        name, lora = locate(model.backbone).full_name, None
        if model.fine_tune != "last_block":
            lora = replace(model.lora, depth=1) if model.lora.depth == "output" else model.lora
        loaded = load_tuned(name, model.image_size, lora, model.head == "pretrained", compute_device())
        sizes = (loaded.state_widths[TOWER], loaded.width)
        described = (loaded.shapes, loaded.variances, *sizes, loaded.non_negative, loaded.classes)
        return cls(name, model.image_size, loaded.weights_digest, lora, params.seed, *described)

    def seeded(self, seed: int) -> dict[str, Tensor]:
        """Every A."""
        return {name: seeded_a(seed, name, self.shapes[name], variance) for name, variance in self.variances.items()}

    def loaded(self) -> TunedBackbone:
        loaded = load_tuned(self.backbone, self.image_size, self.lora, self.classes is not None, compute_device())
        require_weights(self.backbone, loaded.weights_digest, self.weights_digest)
        return loaded


class FineTuned(Head):
    """The backbone stays in evaluation mode, so its norm layers keep their statistics and nothing is dropped out."""

    learning_rate = 0.1
    has_embedding = True

    def __init__(self, tuning: Tuning, classes: int) -> None:
        self.tuning = tuning
        self.is_signed = not tuning.non_negative
        trains_a = tuning.lora is not None and tuning.lora.train_a
        inside = {name: shape for name, shape in tuning.shapes.items() if trains_a or not name.endswith(A)}
        self.shapes = inside if tuning.classes else {**inside, "weight": (classes, tuning.width), "bias": (classes,)}

    def initial(self, seed: int) -> dict[str, Tensor]:
        """The backbone is as it came: B is zero."""
        return super().initial(seed) | (
            self.tuning.seeded(seed) if self.tuning.lora else self.tuning.loaded().original()
        )

    def features(self, rows: pa.Table, cache: FeatureCache) -> Tensor:
        images = read_items(rows, schema.IMAGE).values
        if not images:
            return torch.empty(0, self.tuning.state_width)
        loaded = self.tuning.loaded()
        with naming_the_bad_image(images):
            return loaded.states(TOWER, images, self.tuning.seeded(self.tuning.seed), cache)

    def outputs(self, tensors: Mapping[str, Tensor], features: Tensor) -> Tensor:
        return self.embedded(tensors, features)[1]

    def embedded(self, tensors: Mapping[str, Tensor], features: Tensor) -> tuple[Tensor, Tensor]:
        loaded, empty = self.tuning.loaded(), torch.empty(0, self.tuning.width)
        embedding = loaded.embed(TOWER, self._inside(tensors), features) if len(features) else empty
        if self.tuning.classes:
            return embedding, loaded.classifier(embedding)
        embedding = normalize(embedding) * EMBEDDING_LENGTH
        return embedding, linear(embedding, tensors["weight"], tensors["bias"])

    def export(self, tensors: Mapping[str, Tensor], folder: Path) -> None:
        if lora := self.tuning.lora:
            save_adapter(self._inside(tensors), lora.rank, self.tuning.backbone, folder / ADAPTER_FOLDER)
        else:
            scales = self.tuning.loaded().scales
            save_file({path_of(name): tensors[name] * scales[name] for name in scales}, folder / BLOCK_FILE)

    def _inside(self, tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
        return self.tuning.seeded(self.tuning.seed) | {
            name: tensors[name] for name in self.shapes if name in self.tuning.shapes
        }
