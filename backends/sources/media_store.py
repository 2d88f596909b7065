"""Images and clips stay on disk, and in a table each is stood for by its SHA-256."""

import hashlib
import os
import tempfile
import weakref
from collections.abc import Callable, Iterator
from functools import cached_property, partial
from pathlib import Path
from typing import IO

import pyarrow as pa
import pyarrow.parquet as pq

from ...algorithms.federation import chunks as chunks
from ...domain.errors import InputError, RunFailed

DIGEST = pa.binary(32)


class MediaStore:
    def __init__(self) -> None:
        self._readers: dict[bytes, Callable[[], bytes]] = {}

    def __contains__(self, digest: object) -> bool:
        return digest in self._readers

    def add_file(self, path: Path) -> bytes:
        digest = _digest(path.read_bytes())
        self._readers[digest] = partial(_read_unchanged, path, digest)
        return digest

    def add_bytes(self, content: bytes) -> bytes:
        """Keep content that cannot be found again in its source without reading that from the start."""
        if (digest := _digest(content)) not in self._readers:
            try:
                start = self._spool.tell()
                self._spool.write(content)
                self._spool.flush()
            except OSError as error:
                raise RunFailed(
                    f"A temporary file could not be written ({error}). Set TMPDIR to a larger disk."
                ) from None
            self._readers[digest] = partial(os.pread, self._spool.fileno(), len(content), start)
        return digest

    def add_shard(self, path: Path) -> pa.Table:
        """Its rows, with digests. The shard must stay in place for as long as its media are read."""
        groups, shard = [], self._shards
        for group, rows in enumerate(chunks.read_chunks(path)):
            for name in chunks.media_columns(rows.column_names):
                digests = [cell.as_py() and _digest(cell.as_py()) for cell in rows[name]]
                for row, digest in enumerate(digests):
                    # The source's own copy is cheaper to read in the source's order.
                    if digest:
                        self._readers.setdefault(digest, partial(shard.read, path, group, name, row))
                rows = _with_column(rows, name, pa.array([digest or None for digest in digests], DIGEST))
            groups.append(rows)
        return pa.concat_tables(groups)

    def read(self, digest: bytes | None) -> bytes | None:
        return None if digest is None else self._readers[digest]()

    def filled(self, rows: pa.Table) -> Iterator[pa.Table]:
        """The rows in chunks, with the media in place of their digests."""
        if not (names := chunks.media_columns(rows.column_names)):
            yield rows
            return
        digests, start = {name: rows[name].to_pylist() for name in names}, 0
        while True:
            contents: dict[str, list[bytes | None]] = {name: [] for name in names}
            stop, size = start, 0
            while stop < len(rows) and size < chunks.CHUNK_BYTES:
                for name in names:
                    contents[name].append(content := self.read(digests[name][stop]))
                    size += len(content or b"")
                stop += 1
            chunk = rows[start:stop]
            for name in names:
                chunk = _with_column(chunk, name, pa.array(contents.pop(name), pa.large_binary()))
            yield chunk
            if (start := stop) == len(rows):
                return

    @cached_property
    def _spool(self) -> IO[bytes]:
        """It has no name, so not even a crash leaves a copy that a purge would miss."""
        file = tempfile.TemporaryFile()  # noqa: SIM115
        weakref.finalize(self, file.close)
        return file

    @cached_property
    def _shards(self) -> "_ShardReader":
        return _ShardReader()


class _ShardReader:
    """Keeps the last row group, since stored media are asked for in their stored order."""

    def __init__(self) -> None:
        self._place, self._column = None, pa.chunked_array([], pa.large_binary())

    def read(self, path: Path, group: int, name: str, row: int) -> bytes:
        if self._place != (path, group, name):
            with pq.ParquetFile(path) as file:
                self._place, self._column = (path, group, name), file.read_row_group(group, [name])[name]
        return self._column[row].as_py()


def _read_unchanged(path: Path, digest: bytes) -> bytes:
    """What is stored must be what was validated."""
    try:
        if _digest(content := path.read_bytes()) == digest:
            return content
    except OSError:
        pass
    raise InputError(f"{path} was changed or moved while the data was read. Run the command again.")


def _digest(content: bytes) -> bytes:
    return hashlib.sha256(content).digest()


def _with_column(rows: pa.Table, name: str, values: pa.Array) -> pa.Table:
    return rows.set_column(rows.schema.get_field_index(name), name, values)
