"""A table's clips and transcripts, checked."""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from typing import Any

import pyarrow as pa
import torch
from torch import Tensor

from ....domain import schema
from ....domain.errors import InputError
from ..bad_rows import naming_the_bad_row
from .audio import read_clip
from .vocabulary import Vocabulary


def read_clips(rows: pa.Table) -> list[bytes]:
    return _cells(rows, schema.AUDIO, bytes, "is empty, or names a file that cannot be read. Check it")


def read_targets(rows: pa.Table, vocabulary: Vocabulary) -> dict[str, Tensor]:
    """`tokens`, padded with the end token, and the `length` of each row's."""
    targets = [vocabulary.tokens(text) for text in _cells(rows, schema.TEXT, str, "holds no text. Fill it in")]
    lengths = [len(target) for target in targets]
    longest = max(lengths, default=1)
    if longest > vocabulary.most_tokens:
        raise InputError(
            f"Row {lengths.index(longest) + 1} of column {schema.TEXT!r} has {longest} tokens, and the backbone can "
            f"write {vocabulary.most_tokens}. Cut the clip, and its text, into parts."
        )
    padded = [target + [vocabulary.end] * (longest - len(target)) for target in targets]
    return {"tokens": torch.tensor(padded).long().view(-1, longest), "length": torch.tensor(lengths).long()}


def naming_the_bad_clip(clips: Sequence[bytes], max_seconds: float) -> AbstractContextManager[None]:
    return naming_the_bad_row(schema.AUDIO, clips, lambda clip: read_clip(clip, max_seconds))


def _cells(rows: pa.Table, name: str, kind: type, problem: str) -> list[Any]:
    if name not in rows.column_names:
        raise InputError(f"The data has no column {name!r}. Name one with data.columns.{name}.")
    cells = rows[name].to_pylist()
    for row, cell in enumerate(cells, 1):
        if not isinstance(cell, kind):
            raise InputError(f"Row {row} of column {name!r} {problem}, or remove the row.")
    return cells
