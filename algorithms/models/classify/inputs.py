"""Which columns a classifier reads, and their values as numbers and categories."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import torch

from ....domain import schema
from ....domain.errors import InputError
from ....domain.params import Params
from ....domain.records import JsonRecord
from ....domain.sites import OperationKind
from ....domain.task_kinds import Trait
from ...core.devices import compute_device
from ...core.feature_cache import FeatureCache
from ...federation.chunks import pc
from ...federation.operations import operation
from ...federation.scope import Part
from ...federation.site import Site
from ..backbones import ImageBackbone, load_image_backbone
from ..backbones.images import naming_the_bad_image
from ..backbones.sentences import load_sentence_encoder
from ..backbones.sources import locate, require_weights
from ..retrieval.columns import read_items
from .pixels import channels_of, read_pixels

MAX_FEATURES = 20_000
MISSING = ""
# A leading zero marks a code, such as 007. Two digits of exponent keep every square finite.
NUMBER = r"^[+-]?((0|[1-9]\d{0,39})(\.\d*)?|\.\d+)([eE][+-]?0?\d{1,2})?$"
_LARGEST = 1e140
# Among numbers these are missing values. Among categories they are categories: "None" may be a lab result.
MISSING_WORDS = ["", "na", "n/a", "#n/a", "nan", "null", "none", "?", "-"]


@dataclass(frozen=True)
class Inputs:
    numbers: np.ndarray
    """(records, columns) in float64, with NaN for missing values."""
    categories: list[pa.Array]
    """Text, with MISSING for missing values."""
    targets: np.ndarray | None = None
    """The labels, where they are numbers."""


@dataclass(frozen=True)
class InputSpec(JsonRecord):
    numeric: tuple[str, ...] = ()
    categorical: tuple[str, ...] = ()
    vector: str | None = None
    """The image or embedding column, which is read in place of all others."""
    backbone: str | None = None
    image_size: int | None = None
    channels: int | None = None
    """Set when images are read as raw pixels."""
    texts: tuple[str, ...] = ()
    """The columns of free text. Their embeddings follow the numbers."""
    text_encoder: str | None = None
    text_digest: str | None = None
    has_targets: bool = False
    is_raw: bool = False
    """Nothing is centred or scaled, because the weights were trained elsewhere."""
    min_subjects: int = 1

    def __post_init__(self) -> None:
        # A site gets this in a message, which must not make it read ids as features.
        if not {*schema.IDENTIFYING_COLUMN.values(), schema.RECORD_STREAM, schema.SUBJECT_STREAM}.isdisjoint(
            self.columns
        ):
            raise ValueError("an id is no feature")

    @classmethod
    def of(cls, params: Params, columns: Collection[str], text_columns: Iterable[Collection[str]]) -> "InputSpec":
        """`text_columns` are the sites' answers to `infer_schema`."""
        spec = replace(cls._of_inputs(params, columns, text_columns), has_targets=params.has(Trait.NUMBERS))
        spec = replace(spec, min_subjects=params.model.min_category_subjects)
        if spec.texts:
            encoder = load_sentence_encoder(params.model.text_encoder)
            spec = replace(spec, text_encoder=encoder.name, text_digest=encoder.weights_digest)
        if not params.model.checkpoint:
            return spec
        if spec.categorical:
            raise InputError(
                f"model.checkpoint gets the columns as they are, and {schema.source_name(spec.categorical[0])!r} is "
                "not numbers. Give the features that the checkpoint was trained on, in its order."
            )
        return replace(spec, numeric=tuple(name for name in columns if name in spec.numeric), is_raw=True)

    @classmethod
    def _of_inputs(
        cls, params: Params, columns: Collection[str], text_columns: Iterable[Collection[str]]
    ) -> "InputSpec":
        model = params.model
        if model.head == "cnn" and schema.IMAGE not in columns:
            raise InputError("model.head is cnn, and the data has no images. Name data.columns.image, or use mlp.")
        if schema.IMAGE in columns and model.backbone:
            return cls(vector=schema.IMAGE, backbone=locate(model.backbone).full_name, image_size=model.image_size)
        if schema.IMAGE_EMBEDDING in columns and model.head != "cnn":
            return cls(vector=schema.IMAGE_EMBEDDING)
        if schema.TEXT_EMBEDDING in columns and schema.IMAGE not in columns:
            return cls(vector=schema.TEXT_EMBEDDING)
        if schema.IMAGE in columns and model.image_size:
            if (values := channels_of(model) * model.image_size**2) >= MAX_FEATURES:
                raise InputError(
                    f"At model.image_size={model.image_size} an image has {values:,} values, and the limit is "
                    f"{MAX_FEATURES - 1:,}. Lower it, or set model.backbone."
                )
            return cls(vector=schema.IMAGE, image_size=model.image_size, channels=channels_of(model))
        if schema.IMAGE in columns:
            raise InputError(
                "The data holds images. Set model.backbone, for example to timm/resnet18.a1_in1k, "
                "or set model.image_size alone to train on raw pixels."
            )
        text = {name for found in text_columns for name in found}
        text |= {schema.FEATURE_PREFIX + name for name in params.data.categorical}
        features = sorted(name for name in columns if name.startswith(schema.FEATURE_PREFIX))
        texts = tuple(sorted(name for name in columns if name.startswith(schema.TEXT_PREFIX)))
        if not (features or texts):
            raise InputError("The data has no column to learn from. Add features or images, or shorten data.ignore.")
        return cls(
            tuple(name for name in features if name not in text),
            tuple(filter(text.__contains__, features)),
            texts=texts,
        )

    @property
    def columns(self) -> tuple[str, ...]:
        return (self.vector,) if self.vector else (*self.numeric, *self.categorical, *self.texts)

    def blocks(self, width: int) -> list[slice]:
        """Where each embedding lies among that many numbers. It is scaled as a whole."""
        start, count = len(self.numeric), 1 if self.vector else len(self.texts)
        return [
            slice(start + place * (width - start) // count, start + (place + 1) * (width - start) // count)
            for place in range(count)
        ]

    def load_backbone(self) -> ImageBackbone:
        assert self.backbone is not None
        return load_image_backbone(self.backbone, image_size=self.image_size, device=compute_device())

    def read(self, rows: pa.Table, cache: FeatureCache, width: int | None = None, *, strict: bool = False) -> Inputs:
        """`width` is the length that embeddings must have.

        A cell such as <5 among numbers counts as missing, or a stored one would stop erasures. `strict` refuses it.
        """
        if self.channels and self.image_size:
            return Inputs(read_pixels(read_items(rows, schema.IMAGE).values, self.image_size, self.channels), [])
        if self.vector:
            vectors = self._vectors(rows, cache, width).double()
            return Inputs((vectors if self.is_raw else torch.nn.functional.normalize(vectors)).numpy(), [])
        numbers = np.empty((len(rows), len(self.numeric)))
        for position, name in enumerate(self.numeric):
            numbers[:, position] = _numbers(rows[name], name, strict)
        if self.texts:
            numbers = np.hstack([numbers, *(self._embedded(rows[name], cache) for name in self.texts)])
        return Inputs(numbers, [as_categories(rows[name]) for name in self.categorical])

    def read_labelled(self, chunks: Iterable[pa.Table], cache: FeatureCache) -> tuple[Inputs, pa.Array]:
        """The inputs and labels of all the chunks' rows. Only one chunk's images are held at a time."""
        parts, labels = zip(
            *((self.read(rows, cache), as_categories(rows[schema.LABEL])) for rows in chunks), strict=True
        )
        categories = [pa.concat_arrays(texts) for texts in zip(*(part.categories for part in parts), strict=True)]
        inputs, labels = Inputs(np.concatenate([part.numbers for part in parts]), categories), pa.concat_arrays(labels)
        if self.has_targets:
            # To the rest of the preprocessing, all such records are of one nameless class.
            return replace(inputs, targets=as_targets(labels)), pa.array([MISSING] * len(labels), pa.string())
        return inputs, labels

    def _embedded(self, column: pa.ChunkedArray, cache: FeatureCache) -> np.ndarray:
        """A blank cell gets zeros."""
        encoder = load_sentence_encoder(self.text_encoder or "")
        require_weights(encoder.name, encoder.weights_digest, self.text_digest)
        texts, vectors = column.to_pylist(), np.zeros((len(column), encoder.width))
        if filled := [row for row, text in enumerate(texts) if text]:
            found = cache.features(f"text-{encoder.weights_digest[:24]}", [texts[row] for row in filled], encoder.embed)
            vectors[filled] = torch.stack(found).numpy()
        return vectors

    def _vectors(self, rows: pa.Table, cache: FeatureCache, width: int | None) -> torch.Tensor:
        assert self.vector is not None
        values = read_items(rows, self.vector, width).values
        if len(values) != len(rows):
            raise InputError(f"{self.vector} has several embeddings for a record. Give each record one.")
        if self.backbone is None:
            return values
        backbone = self.load_backbone()
        with naming_the_bad_image(values):
            features = cache.features(backbone.fingerprint, values, backbone.embed)
        return torch.stack(features) if features else torch.empty(0, backbone.width)


@operation(OperationKind.STATISTICS)
def infer_schema(site: Site, part: Part = Part.RETAINED, known: Collection[str] = ()) -> tuple[str, ...]:
    """The feature columns, other than the known ones, in which the site has a value that is no number."""
    features = [name for name in site.columns if name.startswith(schema.FEATURE_PREFIX) and name not in known]

    def with_text(chunks: Iterable[pa.Table]) -> tuple[str, ...]:
        rows = pa.concat_tables(chunks)
        return columns_with_words({name: rows[name] for name in features if _is_text(rows[name].type)})

    return site.derived(part, ("text columns", *features), with_text, features) if features else ()


def columns_with_words(columns: Mapping[str, "pa.Array | pa.ChunkedArray"]) -> tuple[str, ...]:
    """All are matched in one call, since each call compiles the pattern."""
    values = [as_categories(column.unique()) for column in columns.values()]
    words = is_word(pa.chunked_array(values, pa.string()))
    owners = np.repeat(np.arange(len(values)), [len(distinct) for distinct in values])
    names = list(columns)
    return tuple(names[owner] for owner in np.unique(owners[words]))


def is_word(text: "pa.Array | pa.ChunkedArray") -> np.ndarray:
    text = as_categories(text)
    readable = pc.or_(pc.match_substring_regex(text, NUMBER), pc.is_in(pc.utf8_lower(text), pa.array(MISSING_WORDS)))
    return ~readable.to_numpy(zero_copy_only=False)


def as_targets(labels: "pa.Array | pa.ChunkedArray") -> np.ndarray:
    return pc.utf8_ltrim(labels.cast(pa.string()), "+").cast(pa.float64()).to_numpy(zero_copy_only=False).copy()


def as_categories(column: "pa.Array | pa.ChunkedArray") -> pa.Array:
    text = column.cast(pa.string()).fill_null(MISSING)
    return text.combine_chunks() if isinstance(text, pa.ChunkedArray) else text


def _is_text(kind: pa.DataType) -> bool:
    return pa.types.is_string(kind) or pa.types.is_large_string(kind)


def _numbers(column: pa.ChunkedArray, name: str, strict: bool) -> np.ndarray:
    if _is_text(column.type):
        text = as_categories(column)
        unusable = is_word(text)
        column = pc.utf8_ltrim(pc.if_else(pc.match_substring_regex(text, NUMBER), text, None), "+")
        values = column.cast(pa.float64()).to_numpy(zero_copy_only=False)
    elif pa.types.is_nested(column.type) or pa.types.is_temporal(column.type):
        values, unusable = np.full(len(column), np.nan), column.is_valid().to_numpy()
    else:
        values = column.cast(pa.float64(), safe=False).to_numpy()
        unusable, strict = np.abs(values) > _LARGEST, True  # ingestion stores none of these
    if strict and unusable.any():
        raise InputError(
            f"Column {name.removeprefix(schema.FEATURE_PREFIX)!r} holds numbers, but its value in row "
            f"{unusable.argmax() + 1} is not a usable one. Correct it or leave it blank. A column of codes belongs "
            "in data.categorical."
        )
    return np.where(unusable, np.nan, values)
