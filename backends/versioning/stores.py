"""A DVC cache or remote, as a purge sees it. Keys are relative to its root."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import Any

from ...domain.errors import RunFailed
from ..storage.s3 import Bucket, Stored

OBJECTS, RUN_CACHE, LISTING = "files/md5/", "runs/", ".dir"


@dataclass(frozen=True)
class Item:
    key: str
    read: Callable[[], bytes]
    delete: Callable[[], object]


class ObjectStore(ABC):
    @abstractmethod
    def listings(self) -> Iterator[Item]:
        """The listing of every folder that any project has stored."""

    @abstractmethod
    def run_cache(self) -> Iterator[Item]: ...

    @abstractmethod
    def with_keys(self, keys: Collection[str]) -> Iterator[Item]: ...


class FileStore(ObjectStore):
    def __init__(self, fs: Any, root: str) -> None:
        self._fs, self._root = fs, root

    def listings(self) -> Iterator[Item]:
        return (item for item in self._below(OBJECTS) if item.key.endswith(LISTING))

    def run_cache(self) -> Iterator[Item]:
        return self._below(RUN_CACHE)

    def with_keys(self, keys: Collection[str]) -> Iterator[Item]:
        return (item for item in self._below(OBJECTS) if item.key in keys)

    def _below(self, folder: str) -> Iterator[Item]:
        fs, start = self._fs, self._fs.join(self._root, folder.rstrip("/"))
        for path in fs.find(start) if fs.exists(start) else ():
            key = "/".join(fs.relparts(path, self._root))
            yield Item(key, partial(fs.read_bytes, path), partial(fs.remove, path))


class S3Store(ObjectStore):
    """Each version of an object is an item, as is each unfinished upload."""

    def __init__(self, fs: Any, root: str) -> None:
        self._bucket = Bucket(fs.fs, root)

    def listings(self) -> Iterator[Item]:
        return self._items(
            lambda stored: stored.key.startswith(OBJECTS) and stored.key.endswith(LISTING) and not stored.upload
        )

    def run_cache(self) -> Iterator[Item]:
        return self._items(lambda stored: stored.key.startswith(RUN_CACHE) and not stored.upload)

    def with_keys(self, keys: Collection[str]) -> Iterator[Item]:
        return self._items(lambda stored: stored.key in keys)

    @cached_property
    def _all(self) -> list[Stored]:
        return self._bucket.find(lambda key: key.startswith((OBJECTS, RUN_CACHE)))

    def _items(self, is_meant: Callable[[Stored], bool]) -> Iterator[Item]:
        for stored in filter(is_meant, self._all):
            yield Item(stored.key, partial(self._bucket.read, stored), partial(self._bucket.delete, stored))


def store_of(remote: Any) -> ObjectStore:
    if remote.fs.version_aware:
        raise RunFailed("it is version_aware, and keeps files under their paths and not their hashes")
    # A folder that is not mounted looks just like one that holds nothing.
    if remote.fs.protocol == "local" and not Path(remote.path).is_dir():
        raise FileNotFoundError(f"there is no folder {remote.path}")
    return (S3Store if remote.fs.protocol == "s3" else FileStore)(remote.fs, remote.path)
