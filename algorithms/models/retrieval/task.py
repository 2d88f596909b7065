"""The `retrieve` task: match images with their captions, by LoRA on two frozen towers."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass
from math import prod
from pathlib import Path
from typing import Any, Self

import pyarrow as pa
import torch
from torch import Tensor
from torch.nn.functional import normalize

from ....domain.errors import InputError
from ....domain.params import Params
from ....domain.params.retrieval import LoraParams
from ...devices import compute_device
from ...federation.federation import Federation
from ...federation.scope import Part
from ...federation.site import Site
from ...streams import keyed_draws
from ..backbones.sources import locate
from ..feature_cache import FeatureCache
from ..layout import Layout
from ..task import Assessment, LearningTask, Records
from .adapted_backbone import AdaptedBackbone, load_adapted
from .columns import EMBEDDING_COLUMNS, RAW_COLUMNS, TOWERS, Items, first_present, read_items
from .contrastive import Embedded, against_gallery, in_batch_losses
from .lora import A, save_adapter, seeded_a
from .output_adapters import adapt_output, output_shapes

ADAPTER_FOLDER = "adapter"


@dataclass(frozen=True)
class Backbone:
    name: str
    image_size: int | None
    weights_digest: str


class Retrieve(LearningTask):
    """Records hold `image` and `text` (n, most captions, ...) as the first adapter receives them, `captions`
    (how many each has) and `image_key` (equal for equal images). Weights are named `image.…`, then `text.…`.
    """

    name = "retrieve"
    utility_metric = "text_to_image_r1"
    needs_gallery = True
    starts_pretrained = True

    def __init__(
        self,
        lora: LoraParams,
        seed: int,
        width: int,
        shapes: Mapping[str, tuple[int, ...]],
        backbone: Backbone | None = None,
    ) -> None:
        self.backbone = backbone
        self.lora = lora
        self.seed = seed
        self.width = width
        self.shapes = shapes
        self.layout = Layout({name: shape for name, shape in shapes.items() if lora.train_a or not name.endswith(A)})
        self.ridge = 0.0
        self._in_blocks = lora.depth != "output"
        self.default_learning_rate = 0.03

    @classmethod
    def fit(cls, params: Params, federation: Federation) -> Self:
        lora = params.model.lora
        if name := params.model.backbone:
            image_size = params.model.image_size
            full_name = locate(name).full_name
            loaded = load_adapted(full_name, image_size, lora, compute_device())
            shapes = loaded.shapes or output_shapes(loaded.width, lora.rank)
            return cls(lora, params.seed, loaded.width, shapes, Backbone(full_name, image_size, loaded.weights_digest))
        if lora.depth != "output":
            raise InputError(
                f"model.lora.depth={lora.depth} puts adapters inside a backbone, and model.backbone is not set. "
                "Name one, or use model.lora.depth=output."
            )
        width = _embedding_width(federation)
        return cls(lora, params.seed, width, output_shapes(width, lora.rank))

    @classmethod
    def from_json(cls, values: Mapping[str, Any]) -> Self:
        shapes = {name: tuple(shape) for name, shape in values["shapes"]}
        backbone = Backbone(**values["backbone"]) if values.get("backbone") else None
        return cls(LoraParams(**values["lora"]), values["seed"], values["width"], shapes, backbone)

    def to_json(self) -> dict[str, Any]:
        shapes = [[name, list(shape)] for name, shape in self.shapes.items()]
        backbone = asdict(self.backbone) if self.backbone else None
        return {
            "lora": asdict(self.lora),
            "seed": self.seed,
            "width": self.width,
            "shapes": shapes,
            "backbone": backbone,
        }

    def initial_weights(self, seed: int) -> Tensor:
        """B is zero, so this is the frozen model."""
        zeros = {name: torch.zeros(shape) for name, shape in self.layout.shapes.items()}
        return self.layout.flatten(zeros | self._seeded(seed))

    def factors(self, weights: Tensor) -> dict[str, Tensor]:
        """Every A and B, trained or not."""
        return self._seeded(self.seed) | self.layout.unflatten(weights)

    def encode(self, rows: pa.Table, cache: FeatureCache) -> dict[str, Tensor]:
        images, captions = (self._items(tower, rows) for tower in TOWERS)
        texts = self._frozen("text", captions, cache)
        # A record with fewer captions than the most repeats its last one.
        starts, counts = captions.counts.cumsum(0) - captions.counts, captions.counts
        slots = torch.arange(max(counts.tolist(), default=1)).minimum(counts[:, None] - 1)
        return {
            "image": self._frozen("image", images, cache),
            "text": texts[starts[:, None] + slots],
            "captions": counts,
            "image_key": images.keys(),
        }

    def embed(self, weights: Tensor, tower: str, frozen: Tensor) -> Tensor:
        """Differentiable unit embeddings of a batch's `image`, or of one caption each from its `text`."""
        return normalize(self._embed(self.factors(weights), tower, frozen))

    def drawn_captions(self, batch: Records, seed: int) -> Tensor:
        """One caption of each record, chosen by the record and the seed alone."""
        texts = batch["text"]
        if texts.shape[1] == 1:
            return texts.squeeze(1)
        return texts[torch.arange(len(batch)), keyed_draws(batch.streams, seed) % batch["captions"]]

    def losses(self, weights: Tensor, batch: Records, seed: int = 0) -> Tensor:
        factors = self.factors(weights)
        images = self._embed(factors, "image", batch["image"])
        texts = self._embed(factors, "text", self.drawn_captions(batch, seed))
        return in_batch_losses(images, texts, batch["image_key"], self.lora.logit_scale)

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

    @torch.no_grad()
    def predict(self, weights: Tensor, rows: pa.Table) -> dict[str, Any]:
        """Unit embeddings of what the rows hold. With both sides, `prediction` is their mean cosine."""
        given = [tower for tower in TOWERS if first_present(self._readable(tower), rows.column_names)]
        if not given:
            raise InputError(f"The input has no column that this model reads. Give any of: {self.input_columns}.")
        sides = {}
        columns: dict[str, Any] = {}
        for tower in given:
            items = self._items(tower, rows)
            vectors = self.embed(weights, tower, self._frozen(tower, items, FeatureCache()))
            sides[tower] = vectors.split(items.counts.tolist()) if len(rows) else ()
            columns[EMBEDDING_COLUMNS[tower]] = [(row if items.listed else row[0]).tolist() for row in sides[tower]]
        if len(given) < len(TOWERS):
            return columns
        pairs = zip(sides["image"], sides["text"], strict=True)
        return {"prediction": [(texts @ image[0]).mean().item() for image, texts in pairs], **columns}

    @property
    def input_columns(self) -> tuple[str, ...]:
        return tuple(name for tower in TOWERS for name in self._readable(tower))

    def export(self, weights: Tensor, folder: Path) -> None:
        base_model = self.backbone.name if self.backbone else None
        save_adapter(self.factors(weights), self.lora.rank, base_model, folder / ADAPTER_FOLDER)

    def _seeded(self, seed: int) -> dict[str, Tensor]:
        """A·x has about unit length: x is a unit embedding, or inside a block has entries of about 1."""
        return {
            name: seeded_a(seed, name, shape, 1 / (prod(shape) if self._in_blocks else shape[0]))
            for name, shape in self.shapes.items()
            if name.endswith(A)
        }

    def _loaded(self) -> AdaptedBackbone:
        assert self.backbone is not None
        loaded = load_adapted(self.backbone.name, self.backbone.image_size, self.lora, compute_device())
        if loaded.weights_digest != self.backbone.weights_digest:
            raise InputError(
                f"The backbone {self.backbone.name!r} no longer has the weights that this model was trained on. "
                "Put those back, or train again."
            )
        return loaded

    def _readable(self, tower: str) -> tuple[str, ...]:
        raw = RAW_COLUMNS[tower] if self.backbone else ()
        return raw if self._in_blocks else (*raw, EMBEDDING_COLUMNS[tower])

    def _items(self, tower: str, rows: pa.Table) -> Items:
        return read_items(rows, _column(self._readable(tower), rows.column_names), self.width)

    def _frozen(self, tower: str, items: Items, cache: FeatureCache) -> Tensor:
        if isinstance(items.values, Tensor):
            return normalize(items.values)
        if not items.values:
            return torch.empty(0, self.width)
        states = self._loaded().states(tower, items.values, self._seeded(self.seed), cache)
        return states if self._in_blocks else normalize(states)

    def _embed(self, factors: Mapping[str, Tensor], tower: str, frozen: Tensor) -> Tensor:
        if not self._in_blocks:
            return adapt_output(tower, factors, frozen)
        return self._loaded().embed(tower, factors, frozen) if len(frozen) else torch.empty(0, self.width)

    def _embedded(self, weights: Tensor, records: Records) -> Embedded:
        counts = records["captions"]
        texts = records["text"][torch.arange(records["text"].shape[1]) < counts[:, None]]
        images = self.embed(weights, "image", records["image"])
        return Embedded(images, self.embed(weights, "text", texts), counts, records["image_key"])


def _column(readable: tuple[str, ...], columns: list[str]) -> str:
    if name := first_present(readable, columns):
        return name
    raise InputError(
        f"The data has no column {' or '.join(map(repr, readable))}. "
        "Raw images and captions need model.backbone; embeddings need model.lora.depth=output."
    )


def _embedding_width(federation: Federation) -> int:
    widths = sorted({width for pair in federation.run(_widths).values() for width in pair})
    if not widths:
        raise InputError("No client has records to train on. Give some records the split `train`.")
    if len(widths) > 1:
        raise InputError(f"The embeddings have different lengths: {widths}. Use one model for every image and caption.")
    return widths[0]


def _widths(site: Site) -> list[int]:
    first_row = site.rows(Part.RETAINED).slice(0, 1)
    names = [_column((EMBEDDING_COLUMNS[tower],), site.columns) for tower in TOWERS]
    return [read_items(first_row, name).values.shape[1] for name in names]
