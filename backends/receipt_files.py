"""Read the files that `rescind receipt check` is given. Loads nothing of a workspace."""

import json
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

from ..domain.errors import InputError
from ..domain.receipts.documents import Keyring, Verifier, parse, signed_bytes
from ..domain.receipts.pages import embedded_json, is_page
from ..domain.receipts.site_statements import SiteKeys
from .keys.signing import PUBLIC_KEY, PublicKey

_LARGEST_FILE = 2**30


def read_document(path: Path) -> Any:
    try:
        text = _read_text(path)
        return parse(embedded_json(text) if is_page(text) else text)
    except ValueError as error:
        raise InputError(
            f"{path} cannot be read as a receipt: {error}. Give the JSON or the page that `rescind receipt show` makes."
        ) from None


def read_page(path: Path) -> str | None:
    """None if the file is no page."""
    return text if is_page(text := _read_text(path)) else None


def with_earlier_keys(key: Verifier, documents: Iterable[Any]) -> Keyring:
    """An export that the key has signed names the keys before it."""
    earlier = dict(key.earlier) if isinstance(key, Keyring) else {}
    for export in (one for one in documents if isinstance(one, dict) and "earlier_keys" in one):
        head = {name: value for name, value in export.items() if name != "receipts"}
        if key.verifies(head.get("signature"), signed_bytes(head)):
            earlier |= _earlier(head)
    return Keyring(key.current if isinstance(key, Keyring) else key, earlier)


def _earlier(listing: Any) -> dict[Verifier, int]:
    return {PublicKey(entry["key"]): int(entry["last_receipt"]) for entry in listing.get("earlier_keys", ())}


def read_site_keys(given: Iterable[str]) -> SiteKeys:
    pairs = [text.partition("=") for text in given]
    if not all(site and key for site, _, key in pairs):
        raise InputError("--site-key takes a site's name and its public key, such as north=KEY.")
    return SiteKeys(PublicKey, {site: read_public_key(key, "--site-key") for site, _, key in pairs})


def read_public_key(given: str, option: str = "--key") -> Verifier:
    """Read the key from its own text, or else from the file of that name, which may list earlier keys too."""
    text = given.strip() if PUBLIC_KEY.fullmatch(given.strip()) else None
    try:
        text = text or _read_text(Path(given)).strip()
    except (InputError, ValueError):
        text = ""
    with suppress(ValueError, LookupError, TypeError):
        if PUBLIC_KEY.fullmatch((listing := json.loads(text))["key"]):
            return Keyring(PublicKey(listing["key"].lower()), _earlier(listing))
    if not PUBLIC_KEY.fullmatch(text):
        shown = "a private key" if "PRIVATE KEY" in given else repr(given)
        raise InputError(
            f"{option} is {shown}, which is neither a public key nor a readable file that holds just one. "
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
