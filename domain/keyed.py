"""Random draws keyed by what they are about, so that removing one record or client leaves the others' alone."""

import hashlib
import json


def keyed_int(*key: str | int) -> int:
    """A uniform integer in [0, 2^63) that depends only on the key."""
    digest = hashlib.blake2b(json.dumps(key).encode(), digest_size=8).digest()
    return int.from_bytes(digest, "big") >> 1


def keyed_unit(*key: str | int) -> float:
    """A uniform number in [0, 1) that depends only on the key."""
    return (keyed_int(*key) >> 10) / 2**53


def digest_of(value: object) -> str:
    """SHA-256 of a JSON value."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()
