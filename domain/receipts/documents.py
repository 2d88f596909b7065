"""Signed JSON documents. A signature covers the canonical form (RFC 8785) of all the rest, so layout is free."""

import hashlib
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from decimal import Decimal
from typing import Any, Protocol

import rfc8785

FORMAT_VERSION = 1
NO_MODEL = "no_model"
"""The guarantee's kind in a receipt for which there was only data to delete."""

Document = dict[str, Any]

_LARGEST_EXACT = 2**53 - 1


class Signer(Protocol):
    @property
    def public(self) -> "Verifier": ...

    def sign(self, message: bytes) -> str: ...


class Verifier(Protocol):
    @property
    def text(self) -> str: ...

    def verifies(self, signature: object, message: bytes) -> bool: ...


@dataclass(frozen=True)
class Keyring:
    """The current key, which vouches for the keys before it."""

    current: Verifier
    earlier: Mapping[Verifier, int] = field(default_factory=dict)
    """Each with the number of the last receipt that it may have signed."""

    @property
    def text(self) -> str:
        return self.current.text

    def verifies(self, signature: object, message: bytes) -> bool:
        return self.current.verifies(signature, message)

    def key_of(self, document: Mapping[str, Any]) -> Verifier:
        """An earlier key counts only for a receipt or an export from its own time. A statement has no number."""
        sequence = document.get("length" if "export_format" in document else "sequence", 0)
        for key, last in self.earlier.items():
            if key.text == document.get("key") and isinstance(sequence, int) and sequence <= last:
                return key
        return self.current

    def to_json(self) -> list[Document]:
        return [{"key": key.text, "last_receipt": last} for key, last in self.earlier.items()]


def signed_bytes(document: Mapping[str, Any]) -> bytes:
    return rfc8785.dumps({name: value for name, value in document.items() if name != "signature"})


def digest(message: bytes) -> str:
    return hashlib.sha256(message).hexdigest()


def signed(key: Signer, body: Mapping[str, Any]) -> Document:
    document = {**body, "key": key.public.text}
    return {**document, "signature": key.sign(signed_bytes(document))}


class Chain:
    """Signs receipts, each holding the hash of the one before."""

    def __init__(self, key: Signer, last: Document | None) -> None:
        self._key, self._public = key, key.public.text
        self._length = last["sequence"] if last else 0
        self._head = digest(signed_bytes(last)) if last else None

    def extend(self, body: Mapping[str, Any]) -> Document:
        links = {"sequence": self._length + 1, "previous": self._head}
        # JSON has no NaN, no infinity and no integer beyond 2^53, so a measurement that is one becomes text.
        plain = json.loads(json.dumps(body), parse_constant=str, parse_int=_exact_integer)
        receipt = {"receipt_format": FORMAT_VERSION, **links, **plain, "key": self._public}
        message = signed_bytes(receipt)
        self._length, self._head = self._length + 1, digest(message)
        return {**receipt, "signature": self._key.sign(message)}

    def export(self, receipts: Sequence[Document], at: str, earlier_keys: Sequence[Document] = ()) -> Document:
        """The signed head fixes the chain's length and last hash, so that no receipt can be dropped from its end."""
        head = {"export_format": FORMAT_VERSION, "exported": at, "length": self._length, "last": self._head}
        head |= {"earlier_keys": list(earlier_keys)} if earlier_keys else {}
        return {**signed(self._key, head), "receipts": list(receipts)}


def parse(text: str | bytes) -> Any:
    """Read a document. Raises ValueError for text that is not JSON, or could be read in two ways."""
    try:
        value = json.loads(text, object_pairs_hook=_without_repeats, parse_float=_number, parse_int=_number)
        rfc8785.dumps(value)
    except RecursionError:
        raise ValueError("it is nested too deeply") from None
    except ArithmeticError:
        raise ValueError("a number is out of range") from None
    return value


def _without_repeats(pairs: list[tuple[str, Any]]) -> Document:
    found: Document = {}
    for name, value in pairs:
        if name in found:
            raise ValueError(f"the key {name!r} stands twice in one object, so programs differ on what it says")
        found[name] = value
    return found


def _number(text: str) -> int | float | str:
    """30, 30.0 and 3e1 are one number. Digits that a double would drop were never signed, so they stay text."""
    number = float(text)
    if Decimal(text) != Decimal(repr(number)):
        return text
    return int(number) if number.is_integer() and abs(number) <= _LARGEST_EXACT else number


def _exact_integer(text: str) -> int | str:
    return int(text) if abs(int(text)) <= _LARGEST_EXACT else text
