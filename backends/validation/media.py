"""Check images and clips that are used without being stored."""

import pyarrow as pa

from ...domain import schema
from ...domain.errors import InputError
from ..sources import Source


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
        except InputError as error:
            raise InputError(f"{place}: {error}") from None
