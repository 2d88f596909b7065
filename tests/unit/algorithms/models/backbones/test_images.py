import subprocess
import sys

import numpy as np
import pytest
from PIL import Image

from rescind.algorithms.models.backbones import images
from rescind.algorithms.models.backbones.images import decode_image
from rescind.domain.errors import InputError
from support.tiny_models import encoded

GREY = np.arange(0, 240, 10, dtype=np.uint8).reshape(4, 6)
COLOUR = np.stack([GREY, GREY[::-1], 255 - GREY], axis=-1)


def decoded(image, format="PNG", **options):
    return np.asarray(decode_image(encoded(image, format, **options)))


@pytest.mark.parametrize(
    ("values", "format"),
    [
        (GREY, "PNG"),
        (GREY.astype(np.uint16) * 257, "PNG"),
        ((GREY.astype(np.uint16) * 257).astype(">u2"), "TIFF"),
        (GREY.astype(np.int32) * 257, "TIFF"),
        (GREY.astype(np.float32) / 255, "TIFF"),
    ],
)
def test_greyscale_of_any_depth_gives_the_same_picture(values, format):
    assert np.array_equal(decoded(Image.fromarray(values), format), np.stack([GREY] * 3, axis=-1))


def test_cmyk_and_palette_keep_their_colours():
    assert np.array_equal(decoded(Image.fromarray(COLOUR).convert("CMYK"), "TIFF"), COLOUR)
    assert np.array_equal(decoded(Image.fromarray(COLOUR).quantize(), "GIF"), COLOUR)


def test_transparency_is_white():
    assert decoded(Image.new("RGBA", (1, 1), (255, 0, 0, 128))).tolist() == [[[255, 127, 127]]]
    for mode in ("P", "L", "I;16"):
        assert decoded(Image.new(mode, (1, 1)), transparency=0).tolist() == [[[255, 255, 255]]]


def test_a_rotated_photograph_is_upright():
    exif = Image.Exif()
    exif[0x0112] = 6
    assert np.array_equal(decoded(Image.fromarray(np.rot90(COLOUR)), exif=exif), COLOUR)


@pytest.mark.parametrize(
    "data",
    [
        b"",
        b"not a picture",
        encoded(Image.fromarray(COLOUR), "BMP")[:-20],
        encoded(Image.fromarray(COLOUR), "AVIF").replace(b"av01", b"xx01"),
    ],
    ids=range(4),
)
def test_a_damaged_file_is_refused(data):
    with pytest.raises(InputError, match="damaged or in an unknown format"):
        decode_image(data)


def test_a_cmyk_photograph_keeps_its_colour_and_is_turned_upright():
    exif = Image.Exif()
    exif[0x0112] = 8
    picture = decoded(Image.new("CMYK", (16, 8), (0, 255, 255, 0)), "JPEG", exif=exif)
    assert picture.shape == (16, 8, 3)
    assert np.abs(picture.astype(int) - (255, 0, 0)).max() <= 2


def test_only_the_listed_formats_are_opened():
    for format in ("EPS", "TGA"):
        with pytest.raises(InputError, match="unknown format") as refusal:
            decoded(Image.fromarray(COLOUR), format)
        assert isinstance(refusal.value.__cause__, Image.UnidentifiedImageError)


@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
@pytest.mark.parametrize("side", [9_000, 10_000, 60_000])
def test_too_many_pixels_are_refused_from_the_header_alone(side):
    with pytest.raises(InputError, match="more than 80,000,000 pixels"):
        decode_image(f"P5 {side} {side} 255\n".encode())


def test_an_unknown_white_point_is_refused():
    with pytest.raises(InputError, match="unclear which is white"):
        decoded(Image.fromarray(GREY.astype(np.float32)), "TIFF")


def test_decoding_needs_no_torch():
    subprocess.run(
        [sys.executable, "-c", f"import sys, {images.__name__}; assert 'torch' not in sys.modules"], check=True
    )
