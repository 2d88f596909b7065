"""A table's images, captions and embeddings, checked and laid out with one item after another."""

import hashlib
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor

from ....domain import schema
from ....domain.errors import InputError

TOWERS = ("image", "text")
RAW_COLUMNS = {"image": (schema.IMAGE,), "text": (schema.CAPTIONS, "text")}
EMBEDDING_COLUMNS = {"image": schema.IMAGE_EMBEDDING, "text": schema.TEXT_EMBEDDING}


@dataclass(frozen=True)
class Items:
    """All of a column's items in row order. A row has one image, and one or more captions."""

    values: Any
    """A list of bytes or of text, or a matrix of embeddings."""
    counts: Tensor
    listed: bool
    """Whether each row held a list of items."""

    def keys(self) -> Tensor:
        """Equal for equal images."""
        contents = self.values.numpy() if isinstance(self.values, Tensor) else self.values
        digests = (hashlib.blake2b(content, digest_size=8).digest() for content in contents)
        return torch.tensor([int.from_bytes(digest, signed=True) for digest in digests], dtype=torch.int64)


def first_present(names: Iterable[str], columns: Collection[str]) -> str | None:
    return next((name for name in names if name in columns), None)


def required_column(names: tuple[str, ...], columns: Collection[str]) -> str:
    if name := first_present(names, columns):
        return name
    raise InputError(
        f"The data has no column {' or '.join(map(repr, names))}. "
        "Raw images and captions need model.backbone; embeddings need model.lora.depth=output."
    )


def read_items(rows: pa.Table, name: str, width: int | None = None) -> Items:
    """`width` is what an embedding must have; by default that of the first."""
    column = rows[name].combine_chunks()
    embedded = name in EMBEDDING_COLUMNS.values()
    if len(column) == 0:
        return Items(torch.empty(0, width or 0) if embedded else [], torch.empty(0, dtype=torch.int64), False)
    row_of = np.arange(len(column))
    absent = "is empty, or names a file that cannot be read" if name == schema.IMAGE else "is empty"
    _require(_present(column), row_of, name, absent, "Fill it in or remove the row.")

    is_text = name == schema.TEXT_EMBEDDING or name in RAW_COLUMNS["text"]
    listed = is_text and _is_list(column.type) and (not embedded or _is_list(column.type.value_type))
    counts = _lengths(column) if listed else np.ones(len(column), dtype=np.int64)
    _require(counts > 0, row_of, name, "is an empty list", "Give it a caption or remove the row.")
    if listed:
        column, row_of = column.flatten(), row_of.repeat(counts)
        _require(_present(column), row_of, name, "has a missing value in its list", "Take it out.")

    if embedded:
        values = _embeddings(column, row_of, name, width)
    else:
        values = column.to_pylist()
        wanted, fix = (str, "Give text, or a list of texts.") if is_text else (bytes, "Give the image file's bytes.")
        _require(np.array([isinstance(value, wanted) for value in values]), row_of, name, f"is {column.type}", fix)
    return Items(values, torch.from_numpy(counts), listed)


def _embeddings(column: pa.Array, row_of: np.ndarray, name: str, width: int | None) -> Tensor:
    element = column.type.value_type if _is_list(column.type) else pa.null()
    if not (pa.types.is_floating(element) or pa.types.is_integer(element)):
        raise InputError(f"Column {name!r} holds {column.type}. Give each embedding as a list of numbers.")
    lengths = _lengths(column)
    width = width or int(lengths[0])
    _require(lengths == width, row_of, name, f"does not have {width} numbers", "Use one model for every embedding.")
    matrix = column.flatten().to_numpy(zero_copy_only=False).astype(np.float32).reshape(len(column), width)
    usable = np.isfinite(matrix).all(axis=1) & matrix.any(axis=1)
    _require(usable, row_of, name, "is all zeros or has a number that is not finite", "Compute it again.")
    return torch.from_numpy(matrix)


def _require(holds: np.ndarray, row_of: np.ndarray, name: str, problem: str, fix: str) -> None:
    if not holds.all():
        raise InputError(f"Row {row_of[holds.argmin()] + 1} of column {name!r} {problem}. {fix}")


def _is_list(kind: pa.DataType) -> bool:
    return pa.types.is_list(kind) or pa.types.is_large_list(kind) or pa.types.is_fixed_size_list(kind)


def _present(column: pa.Array) -> np.ndarray:
    return column.is_valid().to_numpy(zero_copy_only=False)


def _lengths(column: pa.Array) -> np.ndarray:
    return column.value_lengths().to_numpy().astype(np.int64)
