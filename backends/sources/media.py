"""Find the images or clips that a column holds or points to."""

from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path

import pyarrow as pa

from ...domain.errors import InputError
from ..limits import MAX_MEDIA_BYTES, check_size
from .columns import Column, is_text
from .media_store import DIGEST, MediaStore
from .source import Source

_SET_ASIDE = pa.struct({"set_aside": DIGEST, "path": pa.string()})


def index_media(source: Source, column: str) -> pa.Array:
    """Each row's digest in `source.media`, or null where the file is missing or unreadable, or is a URL."""
    values, store = source.table[column], source.media
    if values.type == _SET_ASIDE:
        cells = [cell and (cell["set_aside"] or cell["path"]) for cell in values.to_pylist()]
    else:
        cells = [store.add_bytes(cell) if isinstance(cell, bytes) else cell for cell in _cells(values, column)]
    digests = [
        _read(source, row, cell, store.add_file) if isinstance(cell, str) else cell for row, cell in enumerate(cells)
    ]
    return pa.array([digest if digest in store else None for digest in digests], DIGEST)


def load_media(source: Source, column: str) -> pa.Array:
    """Like `index_media`, but the bytes themselves, all in memory."""
    cells = _cells(source.table[column], column)
    loaded = [
        _read(source, row, cell, Path.read_bytes) if isinstance(cell, str) else cell for row, cell in enumerate(cells)
    ]
    return pa.array(loaded, pa.large_binary())


def holds_bytes(kind: pa.DataType) -> bool:
    """Whether the type holds bytes, as they are or in Hugging Face's struct."""
    if pa.types.is_struct(kind):
        return bool({"bytes", "path"} & {field.name for field in kind})
    kind = kind.value_type if pa.types.is_dictionary(kind) else kind
    return "binary" in str(kind) and not pa.types.is_nested(kind)


def set_aside(batches: Iterable[pa.Array], store: MediaStore) -> pa.Array:
    """Moves a column's bytes into the store, for `index_media` to find."""
    rows = []
    for cell in (cell for batch in batches for cell in batch.to_pylist()):
        content, path = (cell.get("bytes"), cell.get("path")) if isinstance(cell, dict) else (cell, None)
        digest = store.add_bytes(content) if content and isinstance(content, bytes) else None
        # The path stays, since it tells two records of one image apart.
        rows.append({"set_aside": digest, "path": path if isinstance(path, str) else None})
    return pa.array(rows, _SET_ASIDE)


def find_file(folder: Path, name: str) -> Path | None:
    for spelling in (name, name.strip().replace("\\", "/")):  # the second is for tables written on Windows
        with suppress(OSError):
            if (folder / spelling).is_file():
                return folder / spelling
    return None


def _cells(values: Column, column: str) -> list[bytes | str | None]:
    """Bytes, or the name of a file."""
    kind = values.type.value_type if pa.types.is_dictionary(values.type) else values.type
    if not (holds_bytes(kind) or is_text(kind) or pa.types.is_null(kind)):
        raise InputError(f"Column {column!r} holds {kind}. Fill it with file paths, or with the files' bytes.")
    cells = (cell.get("bytes") or cell.get("path") if isinstance(cell, dict) else cell for cell in values.to_pylist())
    return [cell if isinstance(cell, bytes | str) else None for cell in cells]


def _read(source: Source, row: int, name: str, read: Callable[[Path], bytes]) -> bytes | None:
    with suppress(OSError):
        if path := find_file(source.folder, name):
            check_size(f"The file of {source.places[row]}", path.stat().st_size, MAX_MEDIA_BYTES)
            return read(path)
    return None
