"""Shards are written and read a chunk at a time, so that their images and clips are never all in memory."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute
import pyarrow.parquet as pq

from ...domain import schema

pc: Any = pyarrow.compute  # its functions are generated on import, out of a type checker's sight

CHUNK_BYTES = 16 * 2**20
"""A chunk ends with the row that brings its media to this size. A table without media is one chunk."""


def media_columns(columns: Collection[str]) -> list[str]:
    return [name for name in (schema.IMAGE, schema.AUDIO) if name in columns]


def read_chunks(
    source: "Path | pa.NativeFile", mask: np.ndarray | None = None, columns: Sequence[str] | None = None
) -> Iterator[pa.Table]:
    """The rows that the mask picks, a row group at a time. If there are none, one empty chunk."""
    with pq.ParquetFile(source) as file:
        sizes = [file.metadata.row_group(group).num_rows for group in range(file.num_row_groups)]
        mask = np.ones(sum(sizes), dtype=bool) if mask is None else mask
        if not mask.any():
            yield file.read_row_groups([], columns)
        for group, picked in enumerate(np.split(mask, np.cumsum(sizes)[:-1])):
            if picked.any():
                rows = file.read_row_group(group, columns)
                yield rows if picked.all() else rows.filter(picked)


def only(chunks: Iterable[pa.Table], places: np.ndarray) -> Iterator[pa.Table]:
    """The rows at those places, counted across the chunks, in their stored order."""
    start = 0
    for rows in chunks:
        picked = np.isin(np.arange(start, start + len(rows)), places)
        if picked.any() or (start == 0 and not len(places)):
            yield rows.filter(picked)
        start += len(rows)


def write_chunks(path: Path, chunks: Iterable[pa.Table]) -> None:
    """The file's bytes depend on the rows alone, however they came cut. There must be a chunk, if only an empty one."""
    groups = _cut_again(chunks)
    first = next(groups)
    # Media are compressed already and seldom repeat, and a statistic would be a second copy of a small file.
    media = media_columns(first.column_names)
    others = [name for name in first.column_names if name not in media]
    options: dict[str, Any] = {"use_dictionary": others, "write_statistics": others} if media else {}
    fields = pa.schema([(field.name, _as_read_back(field.type)) for field in first.schema])
    with pq.ParquetWriter(path, fields, **options) as writer:
        for group in chain([first], groups):
            writer.write_table(group.combine_chunks())


def _as_read_back(kind: pa.DataType) -> pa.DataType:
    """Parquet renames a list's items, and the name is stored: a rewritten shard would differ from a fresh one."""
    return pa.list_(pa.field("element", _as_read_back(kind.value_type))) if pa.types.is_list(kind) else kind


def _cut_again(chunks: Iterable[pa.Table]) -> Iterator[pa.Table]:
    waiting, size, has_cut = [], 0, False
    for chunk in chunks:
        start = 0
        lengths = [pc.binary_length(chunk[name]).fill_null(0).to_numpy() for name in media_columns(chunk.column_names)]
        for row, length in enumerate(map(sum, zip(*lengths, strict=True))):
            size += int(length)
            if size >= CHUNK_BYTES:
                yield pa.concat_tables([*waiting, chunk[start : row + 1]])
                waiting, size, has_cut, start = [], 0, True, row + 1
        waiting.append(chunk[start:])
    if len(rest := pa.concat_tables(waiting)) or not has_cut:
        yield rest
