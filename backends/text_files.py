"""Read a text file."""

from pathlib import Path

from ..domain.errors import InputError
from .limits import MAX_TEXT_BYTES, check_size


def read_text(path: Path, max_bytes: int = MAX_TEXT_BYTES) -> str:
    """The file's text, with every kind of line ending as a line feed."""
    check_size(path, path.stat().st_size, max_bytes)
    try:
        text = path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise InputError(f"{path}, line {line} is not UTF-8 text. Save the file as UTF-8.") from None
    if "\0" in text:
        raise InputError(f"{path} holds zero bytes, so it is not UTF-8 text. Save the file as UTF-8.")
    if not text or text.isspace():
        raise InputError(f"{path} is empty. Check that it was saved or exported whole.")
    if text.startswith("```"):
        raise InputError(f"{path} starts with a Markdown code fence. Delete the lines of ``` around its content.")
    return text
