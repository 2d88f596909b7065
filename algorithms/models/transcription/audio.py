"""Audio files, as people save them, turned into one channel at the model's rate."""

import io
import re
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import soundfile

from ....domain.errors import InputError

MAX_SECONDS = 30
"""Whisper's window. It would cut a longer clip off without a word."""
_RATES = range(1_000, 768_001)
_BLOCK_SAMPLES = 2**20
# libsndfile plays what there is of a WAV that was cut short, and says so only in its log.
_STATED_AND_FOUND = re.compile(r"^data\s*: (\d+) \(should be (\d+)\)", re.MULTILINE)
_STREAMED_WAV_BYTES = 0x7FFF0000
"""A program that writes WAV to a pipe cannot know the length, and states this or more."""


class ClipTooLong(InputError):
    """A sound file that is fine but for its length."""


def read_clip(data: bytes, max_seconds: float = MAX_SECONDS) -> tuple[np.ndarray, int]:
    """The mean of the channels as float32, and the file's rate. Reads no further than the limit, whatever it states."""
    blocks, frames = [], 0
    with _opened(data) as file:
        while len(block := file.read(max(1, _BLOCK_SAMPLES // file.channels), "float32", always_2d=True)):
            blocks.append(block.mean(axis=1))
            if (frames := frames + len(block)) > max_seconds * file.samplerate:
                raise ClipTooLong(f"The clip is longer than {max_seconds:g} seconds. Cut it, and its text, into parts.")
        if _is_cut_short(data, file, frames):
            raise InputError(f"The clip ({len(data):,} bytes) ends too early. Copy or save it again.")
        rate = file.samplerate
    if not frames:
        raise InputError("The clip has no samples. Record or save it again.")
    wave = np.concatenate(blocks)
    if not np.abs(wave).max() < 2**32:
        raise InputError("The clip has samples that are vast or not numbers. Save it again with 16 bits a sample.")
    return wave, rate


def decode_clip(data: bytes, rate: int, max_seconds: float = MAX_SECONDS) -> np.ndarray:
    wave, own_rate = read_clip(data, max_seconds)
    if own_rate == rate:
        return wave
    from scipy.signal import resample_poly

    return resample_poly(wave, rate, own_rate).astype(np.float32)


def seconds_of(data: bytes) -> float:
    """The length, from the header alone. That is cheap, and only true of a clip that `read_clip` accepts."""
    with _opened(data) as file:
        return file.frames / file.samplerate


@contextmanager
def _opened(data: bytes) -> Iterator[soundfile.SoundFile]:
    try:
        with soundfile.SoundFile(io.BytesIO(data)) as file:
            if file.samplerate not in _RATES:
                raise InputError(f"The clip states a rate of {file.samplerate:,} Hz. Save it again at 16,000 Hz.")
            yield file
    except soundfile.SoundFileError as error:
        raise InputError(
            f"The clip ({len(data):,} bytes) is damaged or in an unknown format. Save it again as WAV or FLAC."
        ) from error


def _is_cut_short(data: bytes, file: soundfile.SoundFile, frames: int) -> bool:
    if file.format == "OGG":
        return frames < file.frames or not _ends_its_stream(data[data.rfind(b"OggS") :])
    if sizes := _STATED_AND_FOUND.search(file.extra_info):
        return int(sizes[2]) < int(sizes[1]) < _STREAMED_WAV_BYTES
    return file.format == "FLAC" and frames < file.frames


def _ends_its_stream(page: bytes) -> bool:
    """Whether an Ogg page is whole and flagged as the last. Its 27 bytes of header end in its count of segments."""
    if len(page) < 27:
        return False
    body = 27 + page[26]
    return bool(page[5] & 4) and len(page) >= body + sum(page[27:body])
