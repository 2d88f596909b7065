"""Readers of users' data files. Whatever the format, the result is a `Source`."""

from .columns import as_captions, as_text, find_column
from .media import load_media
from .reader import Notation, read_source
from .repeats import merge_repeated_captions
from .source import Source

__all__ = [
    "Notation",
    "Source",
    "as_captions",
    "as_text",
    "find_column",
    "load_media",
    "merge_repeated_captions",
    "read_source",
]
