"""Choose the reader for a path."""

from collections.abc import Collection
from pathlib import Path

from .delimited import read_delimited
from .json_records import read_json_lines
from .parquet import read_parquet
from .source import Source
from .text import read_text


def read_source(path: Path, expected: Collection[str] = ()) -> Source:
    """Read a table. The `expected` column names help to find a header that stands under a title."""
    if path.suffix == ".parquet":
        return read_parquet(path)
    if path.suffix == ".jsonl":
        return read_json_lines(path, read_text(path))
    return read_delimited(path, read_text(path), expected)
