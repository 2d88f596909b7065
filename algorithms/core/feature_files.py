"""The feature cache's files, as a purge sees them. It needs no torch."""

import hashlib
from collections.abc import Iterable
from pathlib import Path

PARTIAL = ".partial"


def file_name(content: bytes | str) -> str:
    return hashlib.sha256(content.encode() if isinstance(content, str) else content).hexdigest() + ".safetensors"


def purge_features(folder: Path, contents: Iterable[bytes | str]) -> int:
    """Delete what any backbone computed from these contents, and half-written files. Returns the count."""
    names = set(map(file_name, contents))
    doomed = [path for path in folder.glob("*/*") if path.name in names or path.suffix == PARTIAL]
    for path in doomed:
        path.unlink(missing_ok=True)
    return len(doomed)
