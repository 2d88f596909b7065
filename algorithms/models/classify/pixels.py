"""Images as rows of raw pixels, for a head with no backbone."""

from collections.abc import Sequence

import numpy as np
from PIL import Image

from ....domain.params.model import ModelParams
from ..backbones.images import decode_image, naming_the_bad_image


def channels_of(settings: ModelParams) -> int:
    return 1 if settings.greyscale else 3


def read_pixels(images: Sequence[bytes], side: int, channels: int) -> np.ndarray:
    """Each image squeezed into a square, channel after channel, with values from 0 to 1."""
    pixels = np.empty((len(images), channels * side**2))
    with naming_the_bad_image(images):
        for row, data in enumerate(images):
            image = decode_image(data).convert("L" if channels == 1 else "RGB")
            square = np.atleast_3d(np.asarray(image.resize((side, side), Image.Resampling.BILINEAR)))
            pixels[row] = square.transpose(2, 0, 1).ravel() / 255
    return pixels
