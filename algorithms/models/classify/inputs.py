"""Which columns a classifier reads, and their values as numbers and categories."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import torch

from ....domain import schema
from ....domain.errors import InputError
from ....domain.params import Params
from ....domain.records import JsonRecord
from ...core.devices import compute_device
from ...core.feature_cache import FeatureCache
from ...federation.chunks import pc
from ...federation.scope import Part
from ...federation.site import Site
from ..backbones import ImageBackbone, load_image_backbone
from ..backbones.images import naming_the_bad_image
from ..backbones.sources import locate
from ..retrieval.columns import read_items
from .pixels import channels_of, read_pixels

MAX_FEATURES = 20_000
MISSING = ""
# A leading zero marks a code, such as 007. Two digits of exponent keep every square finite.
_NUMBER = r"^[+-]?((0|[1-9]\d{0,39})(\.\d*)?|\.\d+)([eE][+-]?0?\d{1,2})?$"
_LARGEST = 1e140
# Among numbers these are missing values. Among categories they are categories: "None" may be a lab result.
_MISSING_WORDS = pa.array(["", "na", "n/a", "#n/a", "nan", "null", "none", "?", "-"])


@dataclass(frozen=True)
class Inputs:
    numbers: np.ndarray
    """(records, columns) in float64, with NaN for missing values."""
    categories: list[pa.Array]
    """Text, with MISSING for missing values."""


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

    @classmethod
    def of(cls, params: Params, columns: Collection[str], text_columns: Iterable[Collection[str]]) -> "InputSpec":
        """`text_columns` are the sites' answers to `infer_schema`."""
        model = params.model
        if model.head == "cnn" and schema.IMAGE not in columns:
            raise InputError("model.head is cnn, and the data has no images. Name data.columns.image, or use mlp.")
        if schema.IMAGE in columns and model.backbone:
            return cls(vector=schema.IMAGE, backbone=locate(model.backbone).full_name, image_size=model.image_size)
        if schema.IMAGE_EMBEDDING in columns and model.head != "cnn":
            return cls(vector=schema.IMAGE_EMBEDDING)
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
        if not features:
            raise InputError("The data has no column to learn from. Add features or images, or shorten data.ignore.")
        return cls(tuple(name for name in features if name not in text), tuple(filter(text.__contains__, features)))

    @property
    def columns(self) -> tuple[str, ...]:
        return (self.vector,) if self.vector else (*self.numeric, *self.categorical)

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
            return Inputs(torch.nn.functional.normalize(self._vectors(rows, cache, width).double()).numpy(), [])
        numbers = np.empty((len(rows), len(self.numeric)))
        for position, name in enumerate(self.numeric):
            numbers[:, position] = _numbers(rows[name], name, strict)
        return Inputs(numbers, [as_categories(rows[name]) for name in self.categorical])

    def read_labelled(self, chunks: Iterable[pa.Table], cache: FeatureCache) -> tuple[Inputs, pa.Array]:
        """The inputs and labels of all the chunks' rows. Only one chunk's images are held at a time."""
        parts, labels = zip(
            *((self.read(rows, cache), as_categories(rows[schema.LABEL])) for rows in chunks), strict=True
        )
        categories = [pa.concat_arrays(texts) for texts in zip(*(part.categories for part in parts), strict=True)]
        return Inputs(np.concatenate([part.numbers for part in parts]), categories), pa.concat_arrays(labels)

    def _vectors(self, rows: pa.Table, cache: FeatureCache, width: int | None) -> torch.Tensor:
        assert self.vector is not None
        values = read_items(rows, self.vector, width).values
        if self.backbone is None:
            return values
        backbone = self.load_backbone()
        with naming_the_bad_image(values):
            features = cache.features(backbone.fingerprint, values, backbone.embed)
        return torch.stack(features) if features else torch.empty(0, backbone.width)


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
    readable = pc.or_(pc.match_substring_regex(text, _NUMBER), pc.is_in(pc.utf8_lower(text), _MISSING_WORDS))
    return ~readable.to_numpy(zero_copy_only=False)


def as_categories(column: "pa.Array | pa.ChunkedArray") -> pa.Array:
    text = column.cast(pa.string()).fill_null(MISSING)
    return text.combine_chunks() if isinstance(text, pa.ChunkedArray) else text


def _is_text(kind: pa.DataType) -> bool:
    return pa.types.is_string(kind) or pa.types.is_large_string(kind)


def _numbers(column: pa.ChunkedArray, name: str, strict: bool) -> np.ndarray:
    if _is_text(column.type):
        text = as_categories(column)
        unusable = is_word(text)
        column = pc.utf8_ltrim(pc.if_else(pc.match_substring_regex(text, _NUMBER), text, None), "+")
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
