"""Load the images or clips that a column holds or points to."""

from contextlib import suppress
from pathlib import Path

import pyarrow as pa

from ...domain import schema
from ...domain.errors import InputError
from ..limits import MAX_MEDIA_BYTES, check_size
from .columns import is_text, plain
from .source import Source


def load_media(source: Source, column: str) -> pa.Array:
    """Each row's encoded bytes, or null where the file is missing or unreadable. A URL counts as missing."""
    values = source.table[column]
    kind = values.type.value_type if pa.types.is_dictionary(values.type) else values.type
    if "binary" in str(kind) and not pa.types.is_nested(kind):
        return plain(values.cast(pa.large_binary()))
    if pa.types.is_struct(kind) and {"bytes", "path"} & {field.name for field in kind}:
        cells = [cell and (cell.get("bytes") or cell.get("path")) for cell in values.to_pylist()]
    elif is_text(kind) or pa.types.is_null(kind):
        cells = values.to_pylist()
    else:
        raise InputError(f"Column {column!r} holds {kind}. Fill it with file paths, or with the files' bytes.")
    loaded = [_read(source, row, cell) if isinstance(cell, str) else cell for row, cell in enumerate(cells)]
    return pa.array([cell if isinstance(cell, bytes) else None for cell in loaded], pa.large_binary())


def check_media(source: Source, role: str, files: pa.Array) -> None:
    """Names the first image or clip that cannot be used, by where the user finds it."""
    from ...algorithms.models.backbones.images import decode_image
    from ...algorithms.models.transcription.audio import read_clip

    decode = decode_image if role == schema.IMAGE else read_clip
    for place, file in zip(source.places, files, strict=True):
        if not file.is_valid:
            raise InputError(f"{place}: the {role} is missing or unreadable. Mend or remove that row.")
        try:
            decode(file.as_py())
        except InputError as fault:
            raise InputError(f"{place}: {fault}") from None


def find_file(folder: Path, name: str) -> Path | None:
    for spelling in (name, name.strip().replace("\\", "/")):  # the second is for tables written on Windows
        with suppress(OSError):
            if (folder / spelling).is_file():
                return folder / spelling
    return None


def _read(source: Source, row: int, name: str) -> bytes | None:
    with suppress(OSError):
        if path := find_file(source.folder, name):
            check_size(f"The file of {source.places[row]}", path.stat().st_size, MAX_MEDIA_BYTES)
            return path.read_bytes()
    return None
