"""Parquet files."""

import re
from collections.abc import Collection
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from ...domain.errors import InputError
from ..limits import MIB, check_column_count, check_size
from .columns import check_distinct, clean_name, fold, pc
from .media import holds_bytes, set_aside
from .media_store import MediaStore
from .source import Numbered, Source

_UNNAMED_INDEX = re.compile(r"__index_level_\d+__")
_FILES_AT_ONCE = 8
_VALUE_BYTES = {"BOOLEAN": 1, "INT32": 4, "FLOAT": 4}


def read_parquet(path: Path, media: Collection[str], max_bytes: int) -> Source:
    """The bytes in the columns that `media` names are set aside on disk, a page of the file at a time."""
    store = MediaStore()
    check_size(path, path.stat().st_size, max_bytes)
    try:
        with path.open("rb") as stream, pq.ParquetFile(stream, buffer_size=MIB, pre_buffer=False) as file:
            unpacked = sum(file.metadata.row_group(group).total_byte_size for group in range(file.num_row_groups))
            check_size(f"{path}, unpacked,", unpacked, max_bytes)
            check_column_count(path, len(file.schema_arrow))
            _check_decoded_size(path, file, set(map(fold, media)), max_bytes)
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


def _check_decoded_size(path: Path, file: pq.ParquetFile, media: Collection[str], max_bytes: int) -> None:
    """Run lengths and dictionaries let a small file stand for a vast table, which the metadata's sizes do not show."""
    groups = [file.metadata.row_group(group) for group in range(file.num_row_groups)]
    chunks = [group.column(column) for group in groups for column in range(group.num_columns)]
    size = sum(chunk.num_values * _VALUE_BYTES.get(chunk.physical_type, 8) for chunk in chunks)
    check_size(f"{path}, unpacked,", size, max_bytes)
    paths = {chunk.path_in_schema for chunk in chunks if chunk.physical_type == "BYTE_ARRAY"}
    texts = [name for name in file.schema_arrow.names if fold(name) not in media]
    flat = [name for name in texts if name in paths]
    nested = [name for name in texts if any(found.startswith(f"{name}.") for found in paths - {*flat})]
    # A flat column is counted in its dictionary's form. A nested one is decoded, a few rows at a time.
    with pq.ParquetFile(path, read_dictionary=flat) as coded:
        for names, rows in ((flat, 65_536), (nested, _FILES_AT_ONCE)):
            for batch in coded.iter_batches(rows, columns=names) if names else ():
                check_size(f"{path}, unpacked,", size := size + sum(map(_text_bytes, batch.columns)), max_bytes)


def _text_bytes(column: Any) -> int:
    if not pa.types.is_dictionary(column.type):
        return column.nbytes
    return pc.sum(pc.binary_length(column.dictionary).take(column.indices)).as_py() or 0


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
