"""Ed25519 keys. Public keys and signatures are written as hexadecimal text."""

import os
import re
from dataclasses import dataclass
from pathlib import Path

from cryptography.exceptions import InvalidSignature, UnsupportedAlgorithm
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat, load_pem_private_key

from ...domain.errors import InputError

PUBLIC_KEY = re.compile("[0-9a-fA-F]{64}")
_SIGNATURE = re.compile("[0-9a-f]{128}")


@dataclass(frozen=True)
class PublicKey:
    text: str

    def verifies(self, signature: object, message: bytes) -> bool:
        if not (isinstance(signature, str) and _SIGNATURE.fullmatch(signature) and PUBLIC_KEY.fullmatch(self.text)):
            return False
        try:
            Ed25519PublicKey.from_public_bytes(bytes.fromhex(self.text)).verify(bytes.fromhex(signature), message)
        except InvalidSignature:
            return False
        return True


class SigningKey:
    def __init__(self, key: Ed25519PrivateKey) -> None:
        self._key = key

    @classmethod
    def create(cls, path: Path) -> "SigningKey":
        """The file appears whole or not at all, and only its owner can read it."""
        key, unfinished = Ed25519PrivateKey.generate(), path.with_suffix(".new")
        unfinished.touch(mode=0o600)
        with unfinished.open("wb") as file:
            file.write(key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption()))
            file.flush()
            os.fsync(file.fileno())
        unfinished.replace(path)
        return cls(key)

    @classmethod
    def load(cls, path: Path) -> "SigningKey":
        try:
            key = load_pem_private_key(path.read_bytes(), password=None)
        except (FileNotFoundError, ValueError, TypeError, UnsupportedAlgorithm):
            key = None
        if not isinstance(key, Ed25519PrivateKey):
            raise InputError(
                f"The signing key {path} is missing or damaged, and a new one would break the chain of receipts. "
                "Restore it from a backup."
            )
        return cls(key)

    @property
    def public(self) -> PublicKey:
        return PublicKey(self._key.public_key().public_bytes_raw().hex())

    def sign(self, message: bytes) -> str:
        return self._key.sign(message).hex()
