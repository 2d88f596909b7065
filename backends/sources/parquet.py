"""Parquet files."""

import re
from collections.abc import Collection
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from ...domain.errors import InputError
from ..limits import MIB, check_size
from .columns import check_distinct, clean_name, fold
from .media import holds_bytes, set_aside
from .media_store import MediaStore
from .source import Numbered, Source

_UNNAMED_INDEX = re.compile(r"__index_level_\d+__")
_FILES_AT_ONCE = 8


def read_parquet(path: Path, media: Collection[str], max_bytes: int) -> Source:
    """The bytes in the columns that `media` names are set aside on disk, a page of the file at a time."""
    store = MediaStore()
    check_size(path, path.stat().st_size, max_bytes)
    try:
        with path.open("rb") as stream, pq.ParquetFile(stream, buffer_size=MIB, pre_buffer=False) as file:
            unpacked = sum(file.metadata.row_group(group).total_byte_size for group in range(file.num_row_groups))
            check_size(f"{path}, unpacked,", unpacked, max_bytes)
            check_distinct([clean_name(name) for name in file.schema_arrow.names], str(path))
            table = _read(file, set(map(fold, media)), store)
    except PermissionError:
        raise
    except (pa.ArrowException, OSError, UnicodeError):
        raise InputError(f"{path} is damaged or is not a Parquet file. Export or copy it again.") from None
    table = _with_named_range_index(table)
    names = [clean_name(name) for name in table.column_names]
    check_distinct(names, str(path))
    columns = zip(names, table.columns, strict=True)
    table = pa.table({name: column for name, column in columns if not _UNNAMED_INDEX.fullmatch(name)})
    return Source(table, Numbered.counting("row", len(table)), path.absolute().parent, media=store)


def _read(file: pq.ParquetFile, media: Collection[str], store: MediaStore) -> pa.Table:
    names = file.schema_arrow.names
    bulky = [field.name for field in file.schema_arrow if fold(field.name) in media and holds_bytes(field.type)]
    table = file.read([name for name in names if name not in bulky] if bulky else None)
    for name in bulky:
        batches = (batch[name] for batch in file.iter_batches(_FILES_AT_ONCE, columns=[name]))
        table = table.add_column(names.index(name), name, set_aside(batches, store))
    return table


def _with_named_range_index(table: pa.Table) -> pa.Table:
    """pandas stores an index of evenly spaced ids as three numbers in the metadata, not as a column."""
    for index in (table.schema.pandas_metadata or {}).get("index_columns", ()):
        if isinstance(index, dict) and index.get("name") and index["name"] not in table.column_names:
            values = range(index["start"], index["stop"], index["step"])
            if len(values) == len(table):
                table = table.add_column(0, str(index["name"]), pa.array(values, pa.int64()))
    return table
