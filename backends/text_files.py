"""Read a text file."""

from pathlib import Path

from ..domain.errors import InputError
from .limits import MAX_TEXT_BYTES, check_size


def read_text(path: Path, max_bytes: int = MAX_TEXT_BYTES, encoding: str | None = None, option: str = "") -> str:
    """The file's text, with every kind of line ending as a line feed. `option` is how a user names the encoding."""
    check_size(path, path.stat().st_size, max_bytes)
    name = encoding or "UTF-8"
    fix = f"Save the file as UTF-8{f', or name its encoding with {option}, such as cp1252 or utf-16' * bool(option)}."
    try:
        text = path.read_text(encoding=name).removeprefix("\ufeff")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise InputError(f"{path}, line {line} is not {name} text. {fix}") from None
    except (LookupError, UnicodeError):
        raise InputError(f"{path} cannot be read with the encoding {name!r}. {fix}") from None
    if "\0" in text:
        raise InputError(f"{path} holds zero bytes, so it is not {name} text. {fix}")
    if not text or text.isspace():
        raise InputError(f"{path} is empty. Check that it was saved or exported whole.")
    if text.startswith("```"):
        raise InputError(f"{path} starts with a Markdown code fence. Delete the lines of ``` around its content.")
    return text
