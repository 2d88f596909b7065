"""The `retrieve` task: match images with their captions, by LoRA on two frozen towers."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, Self

import pyarrow as pa
import torch
from torch import Tensor
from torch.nn.functional import normalize

from ....domain.errors import InputError
from ....domain.params import Params
from ...core.feature_cache import FeatureCache
from ...core.layout import Layout
from ...core.streams import keyed_draws
from ...core.task import Assessment, LearningTask, Records
from ...federation.federation import Federation
from ..adapters.lora import ADAPTER_FOLDER, A, save_adapter
from .columns import EMBEDDING_COLUMNS, TOWERS, first_present
from .contrastive import Embedded, against_gallery, in_batch_logits, in_batch_losses
from .embedding_width import embedding_width
from .encoder import DualEncoder
from .output_adapters import b_gradients

_NEVER = -1e4
"""A finite logit whose probability is 0."""


class Retrieve(LearningTask[Federation]):
    """Records hold `image` and `text` (n, most captions, ...) as the first adapter receives them, `captions`
    (how many each has) and `image_key` (equal for equal images). Weights are named `image.…`, then `text.…`.
    """

    name = "retrieve"
    utility_metric = "text_to_image_r1"
    needs_gallery = True
    starts_pretrained = True
    couples_records = True

    def __init__(self, encoder: DualEncoder) -> None:
        self.encoder = encoder
        self.lora = encoder.lora
        self.width = encoder.width
        trained = {name: shape for name, shape in encoder.shapes.items() if self.lora.train_a or not name.endswith(A)}
        self.layout = Layout(trained)
        self.ridge = 0.0
        self.default_learning_rate = 0.04

    @classmethod
    def fit(cls, params: Params, federation: Federation) -> Self:
        model = params.model
        if model.backbone:
            return cls(DualEncoder.on_backbone(model.backbone, model.image_size, model.lora, params.seed))
        if model.lora.depth != "output":
            raise InputError(
                f"model.lora.depth={model.lora.depth} puts adapters inside a backbone, and model.backbone is not set. "
                "Name one, or use model.lora.depth=output."
            )
        return cls(DualEncoder.on_embeddings(embedding_width(federation), model.lora, params.seed))

    @classmethod
    def from_json(cls, values: Mapping[str, Any]) -> "Retrieve":
        from .cca import Cca  # which builds on this class

        encoder = DualEncoder.from_json({key: value for key, value in values.items() if key != "cca"})
        return Cca(encoder, **values["cca"]) if "cca" in values else cls(encoder)

    def to_json(self) -> dict[str, Any]:
        return self.encoder.to_json()

    def initial_weights(self, seed: int) -> Tensor:
        """B is zero, so this is the frozen model."""
        zeros = {name: torch.zeros(shape) for name, shape in self.layout.shapes.items()}
        return self.layout.flatten(zeros | self.encoder.seeded(seed))

    def factors(self, weights: Tensor) -> dict[str, Tensor]:
        """Every A and B, trained or not."""
        return self.encoder.seeded(self.encoder.seed) | self.layout.unflatten(weights)

    def encode(self, rows: pa.Table, cache: FeatureCache) -> dict[str, Tensor]:
        images, captions = (self.encoder.read(tower, rows) for tower in TOWERS)
        texts = self.encoder.frozen("text", captions, cache)
        # A record with fewer captions than the most repeats its last one.
        starts, counts = captions.counts.cumsum(0) - captions.counts, captions.counts
        slots = torch.arange(max(counts.tolist(), default=1)).minimum(counts[:, None] - 1)
        return {
            "image": self.encoder.frozen("image", images, cache),
            "text": texts[starts[:, None] + slots],
            "captions": counts,
            "image_key": images.keys(),
        }

    def adapted(self, tensors: Mapping[str, Tensor], tower: str, frozen: Tensor) -> Tensor:
        return self.encoder.adapted(tower, tensors, frozen)

    def embed(self, weights: Tensor, tower: str, frozen: Tensor) -> Tensor:
        """Differentiable unit embeddings of a batch's `image`, or of one caption each from its `text`."""
        return normalize(self.adapted(self.factors(weights), tower, frozen))

    def drawn_captions(self, batch: Records, seed: int) -> Tensor:
        """One caption of each record, chosen by the record and the seed alone."""
        texts = batch["text"]
        if texts.shape[1] == 1:
            return texts.squeeze(1)
        return texts[torch.arange(len(batch)), keyed_draws(batch.streams, seed) % batch["captions"]]

    def losses(self, weights: Tensor, batch: Records, seed: int = 0) -> Tensor:
        return in_batch_losses(*self._pairs(weights, batch, seed), batch["image_key"], self.lora.logit_scale)

    @torch.no_grad()
    def direct_gradient(self, weights: Tensor, batch: Records, seed: int = 0) -> Tensor | None:
        """The formula for output adapters with A frozen, where autograd would take much of a step's time."""
        if self.encoder.in_blocks or self.lora.train_a:
            return None
        pairs = batch["image"], self.drawn_captions(batch, seed), batch["image_key"]
        return self.layout.flatten(b_gradients(self.factors(weights), *pairs, self.lora.logit_scale))

    def separate_losses(self, weights: Tensor, batch: Records, seed: int = 0) -> Tensor:
        """A pair's gradient is that of the batch's whole loss, through the pair's own two embeddings.

        It so covers the pair both as a match and as the others' negative.
        """
        pairs = self._pairs(weights, batch, seed)
        images, texts = held = [side.detach().requires_grad_() for side in pairs]
        with torch.enable_grad():
            losses = in_batch_losses(images, texts, batch["image_key"], self.lora.logit_scale)
            gradients = torch.autograd.grad(losses.sum(), held)
        changes = [
            (gradient * (side - side.detach())).sum(dim=1) for gradient, side in zip(gradients, pairs, strict=True)
        ]
        return losses.detach() + changes[0] + changes[1]

    def logits(self, weights: Tensor, batch: Records, seed: int = 0) -> tuple[Tensor, Tensor]:
        """Two steps: the image's choice among the batch's captions, and the caption's among its images."""
        logits = in_batch_logits(*self._pairs(weights, batch, seed), batch["image_key"], self.lora.logit_scale)
        both_ways = torch.stack([logits, logits.T], dim=1).clamp(min=_NEVER)
        return both_ways, torch.ones(len(batch), 2, dtype=torch.bool)

    @torch.no_grad()
    def assess(self, weights: Tensor, records: Records, gallery: Records | None = None) -> Assessment:
        if gallery is None or len(gallery["image_key"].unique()) < 2:
            raise InputError(
                "Retrieval is measured against the test split, which has fewer than 2 different images. "
                "Give more records the split `test`."
            )
        bank = self._embedded(weights, gallery)
        queries = bank if records is gallery else self._embedded(weights, records)
        return against_gallery(queries, bank, self.lora.logit_scale)

    def constant_utility(self, records: Records) -> float:
        """The recall of always returning the image that the most records have."""
        return records["image_key"].unique(return_counts=True)[1].max().item() / len(records)

    @torch.no_grad()
    def predict(self, weights: Tensor, rows: pa.Table) -> dict[str, Any]:
        """Unit embeddings of what the rows hold. With both sides, `prediction` is their mean cosine."""
        given = [tower for tower in TOWERS if first_present(self.encoder.readable(tower), rows.column_names)]
        if not given:
            raise InputError(f"The input has no column that this model reads. Give any of: {self.input_columns}.")
        sides = {}
        columns: dict[str, Any] = {}
        for tower in given:
            items = self.encoder.read(tower, rows)
            vectors = self.embed(weights, tower, self.encoder.frozen(tower, items, FeatureCache()))
            sides[tower] = vectors.split(items.counts.tolist()) if len(rows) else ()
            columns[EMBEDDING_COLUMNS[tower]] = [(row if items.listed else row[0]).tolist() for row in sides[tower]]
        if len(given) < len(TOWERS):
            return columns
        pairs = zip(sides["image"], sides["text"], strict=True)
        return {"prediction": [(texts @ image[0]).mean().item() for image, texts in pairs], **columns}

    @property
    def input_columns(self) -> tuple[str, ...]:
        return tuple(name for tower in TOWERS for name in self.encoder.readable(tower))

    def export(self, weights: Tensor, folder: Path) -> None:
        base_model = self.encoder.backbone.name if self.encoder.backbone else None
        save_adapter(self.factors(weights), self.lora.rank, base_model, folder / ADAPTER_FOLDER)

    def _pairs(self, weights: Tensor, batch: Records, seed: int) -> tuple[Tensor, Tensor]:
        factors = self.factors(weights)
        images = self.adapted(factors, "image", batch["image"])
        return images, self.adapted(factors, "text", self.drawn_captions(batch, seed))

    def _embedded(self, weights: Tensor, records: Records) -> Embedded:
        counts = records["captions"]
        texts = records["text"][torch.arange(records["text"].shape[1]) < counts[:, None]]
        images = self.embed(weights, "image", records["image"])
        return Embedded(images, self.embed(weights, "text", texts), counts, records["image_key"])
