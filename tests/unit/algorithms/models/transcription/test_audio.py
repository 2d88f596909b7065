import struct

import numpy as np
import pytest

from rescind.algorithms.models.transcription.audio import ClipTooLong, decode_clip, read_clip, seconds_of
from rescind.domain.errors import InputError
from support.speech import clip_file, tone

FORMATS = [
    ("WAV", "PCM_U8", 8_000, 0.02),
    ("WAV", "PCM_16", 16_000, 1e-3),
    ("WAV", "FLOAT", 44_100, 1e-3),
    ("WAVEX", "PCM_24", 96_000, 1e-3),
    ("FLAC", "PCM_16", 22_050, 1e-3),
    ("OGG", "VORBIS", 11_025, 0.03),
    ("OGG", "OPUS", 48_000, 0.03),
]
NOISE = np.random.default_rng(0).uniform(-0.5, 0.5, 80_000)


@pytest.mark.parametrize("stereo", [False, True])
@pytest.mark.parametrize(("kind", "subtype", "rate", "tolerance"), FORMATS)
def test_any_format_and_rate_gives_the_same_sound(kind, subtype, rate, tolerance, stereo):
    wave = tone(440, 0.4, rate)
    data = clip_file(np.stack([1.5 * wave, 0.5 * wave], axis=1) if stereo else wave, rate, kind, subtype)
    heard = decode_clip(data, 16_000)
    assert (heard.dtype, heard.shape, seconds_of(data)) == (np.float32, (6_400,), pytest.approx(0.4))
    assert np.abs(heard - tone(440, 0.4))[800:-800].max() < tolerance


def test_what_is_too_high_for_the_new_rate_does_not_come_back_as_a_lower_tone():
    assert np.abs(decode_clip(clip_file(tone(15_000, rate=48_000), 48_000), 16_000))[100:-100].max() < 1e-3


def test_thirty_seconds_are_accepted_and_one_more_sample_is_not():
    assert len(read_clip(clip_file(np.zeros(240_000), 8_000, "FLAC"))[0]) == 240_000
    with pytest.raises(ClipTooLong, match="longer than 30 seconds"):
        read_clip(clip_file(np.zeros(240_001), 8_000, "FLAC"))


@pytest.mark.parametrize(("kind", "subtype"), [("WAV", None), ("FLAC", None), ("OGG", "VORBIS"), ("OGG", "OPUS")])
@pytest.mark.parametrize("fraction", [0.001, 0.5, 0.95])
def test_a_file_that_was_cut_short_is_refused(kind, subtype, fraction):
    data = clip_file(NOISE, kind=kind, subtype=subtype)
    with pytest.raises(InputError, match=r"damaged|ends too early|no samples"):
        read_clip(data[: int(fraction * len(data))])


def test_a_wav_that_was_written_to_a_pipe_is_read_to_its_end():
    data = bytearray(clip_file(NOISE))
    data[4:8] = data[40:44] = struct.pack("<I", 0xFFFFFFFF)
    assert (len(read_clip(bytes(data))[0]), seconds_of(bytes(data))) == (len(NOISE), 5)


def test_a_flac_that_was_written_to_a_pipe_is_refused_and_not_misread():
    data = bytearray(clip_file(NOISE, kind="FLAC"))
    data[22:26] = bytes(4)  # the count of samples, where 0 means unknown
    with pytest.raises(InputError, match=r"[Ss]ave it again"):
        read_clip(bytes(data))


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"", "unknown format"),
        (b"version https://git-lfs.github.com/spec/v1", "unknown format"),
        (clip_file(np.zeros(0)), "no samples"),
        (clip_file(np.array([0, np.nan]), subtype="FLOAT"), "not numbers"),
        (clip_file(np.array([0, 1e30]), subtype="FLOAT"), "vast"),
        (clip_file(np.zeros(9), 2_000_000_011 // 4), "states a rate"),
    ],
    ids=range(6),
)
def test_what_is_no_sound_is_refused(data, message):
    with pytest.raises(InputError, match=message):
        read_clip(data)
