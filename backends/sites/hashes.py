"""The hash of a shard, which a resident process takes only once."""

from pathlib import Path

from ...algorithms.federation.shards import hash_file
from ..warm import of_file


def file_hash(path: Path, algorithm: str) -> str:
    return of_file(path, algorithm, lambda: hash_file(path, algorithm))
