"""Keyed pseudonyms: what stands for an identity everywhere outside the data shards."""

import hmac
import unicodedata
from dataclasses import dataclass, field


@dataclass(frozen=True)
class Pseudonymiser:
    key: bytes = field(repr=False)

    def __call__(self, kind: str, value: str) -> str:
        """128 bits of HMAC-SHA-256. The kind is mixed in, so subject `7` and record `7` cannot be linked."""
        return hmac.digest(self.key, f"{kind}\0{canonical(value)}".encode(), "sha256")[:16].hex()


def canonical(value: str) -> str:
    """One spelling for ids that look the same, or a record with a no-break space would escape its owner's request."""
    return unicodedata.normalize("NFC", " ".join(value.split()))
