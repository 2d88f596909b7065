"""Read the files that `rescind receipt check` is given. Loads nothing of a workspace."""

import json
from pathlib import Path
from typing import Any

from ..domain.errors import InputError
from ..domain.receipts.documents import parse
from .keys.signing import PUBLIC_KEY, PublicKey

_LARGEST_FILE = 2**30


def read_document(path: Path) -> Any:
    try:
        return parse(_read_text(path))
    except ValueError as error:
        raise InputError(
            f"{path} cannot be read as a receipt: {error}. Give the JSON that `rescind receipt show ID --json` prints."
        ) from None


def read_public_key(given: str) -> PublicKey:
    """Read the key from its own text, or else from the file of that name."""
    text = given.strip() if PUBLIC_KEY.fullmatch(given.strip()) else None
    try:
        text = text or _read_text(Path(given)).strip()
    except (InputError, ValueError):
        text = ""
    if not PUBLIC_KEY.fullmatch(text):
        shown = "a private key" if "PRIVATE KEY" in given else repr(given)
        raise InputError(
            f"--key is {shown}, which is neither a public key nor a readable file that holds just one. "
            "Give the 64 hexadecimal digits that `rescind receipt key` prints."
        )
    return PublicKey(text.lower())


def _read_text(path: Path) -> str:
    try:
        with path.open("rb") as file:
            data = file.read(_LARGEST_FILE + 1)
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}.") from None
    if len(data) > _LARGEST_FILE:
        raise InputError(f"{path} is larger than 1 GiB. Check its receipts as several files.")
    return data.decode(json.detect_encoding(data))
