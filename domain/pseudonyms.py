"""Keyed pseudonyms: what stands for an identity everywhere outside the data shards."""

import hmac
import unicodedata
from dataclasses import dataclass, field


@dataclass(frozen=True)
class Pseudonymiser:
    key: bytes = field(repr=False)

    def __call__(self, kind: str, value: str) -> str:
        """128 bits of HMAC-SHA-256. The kind is mixed in, so subject `7` and record `7` cannot be linked."""
        text = unicodedata.normalize("NFC", value.strip())
        return hmac.digest(self.key, f"{kind}\0{text}".encode(), "sha256")[:16].hex()
