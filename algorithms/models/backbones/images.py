"""Image files, as people save them, turned into plain RGB."""

import io
from collections.abc import Sequence
from contextlib import AbstractContextManager

import numpy as np
from PIL import Image, ImageOps

from ....domain import schema
from ....domain.errors import InputError
from ..bad_rows import naming_the_bad_row

MAX_PIXELS = 80_000_000
# Pillow goes by a file's content, and for PostScript under a picture's name it would start Ghostscript.
_FORMATS = ("JPEG", "PNG", "WEBP", "AVIF", "BMP", "GIF", "TIFF", "PPM")
_TOO_LARGE = f"The image has more than {MAX_PIXELS:,} pixels. Scale it down."


def decode_image(data: bytes) -> Image.Image:
    """The picture as a viewer shows it: upright, 8-bit RGB, with white behind anything transparent."""
    try:
        image = Image.open(io.BytesIO(data), formats=_FORMATS)
        if image.width * image.height > MAX_PIXELS:
            raise InputError(_TOO_LARGE)
        image = _to_eight_bits(ImageOps.exif_transpose(image))
        if image.has_transparency_data:
            image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
        return image.convert("RGB")
    except Image.DecompressionBombError:
        raise InputError(_TOO_LARGE) from None
    except (OSError, ValueError, SyntaxError, EOFError, RuntimeError) as error:
        raise InputError(
            f"The image ({len(data):,} bytes) is damaged or in an unknown format. Save it again as PNG or JPEG."
        ) from error


def naming_the_bad_image(images: Sequence[bytes]) -> AbstractContextManager[None]:
    return naming_the_bad_row(schema.IMAGE, images, decode_image)


def _to_eight_bits(image: Image.Image) -> Image.Image:
    """Pillow's own conversion clips deep greyscale at 255, which turns nearly every pixel white."""
    if not image.mode.startswith(("I", "F")):
        return image
    white = 1 if image.mode == "F" else 65535
    values = np.asarray(image)
    if not (values.min() >= 0 and values.max() <= white):
        raise InputError(
            f"The image's values run from {values.min()} to {values.max()}, so it is unclear which is white. "
            "Save it with 8 or 16 bits a channel, or as floats from 0 to 1."
        )
    grey = np.rint(values * (255 / white)).astype(np.uint8)
    if "transparency" in image.info:
        grey[values == image.info["transparency"]] = 255
    return Image.fromarray(grey)
