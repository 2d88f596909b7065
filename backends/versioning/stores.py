"""A DVC cache or remote, as a purge sees it. Keys are relative to its root."""

import os
import secrets
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import Any

from ...domain.errors import RunFailed
from ..storage.s3 import Bucket, Stored
from .objects import PARTIAL

OBJECTS, RUN_CACHE, LISTING = "files/md5/", "runs/", ".dir"
_MARKERS = "rescind"
_SMALL = (LISTING, PARTIAL)


@dataclass(frozen=True)
class Item:
    key: str
    read: Callable[[], bytes]
    delete: Callable[[], object]


class ObjectStore(ABC):
    def __init__(self, fs: Any, root: str) -> None:
        self._fs, self._root = fs, root

    @abstractmethod
    def listings(self) -> Iterator[Item]:
        """The listing of every folder that any project has stored."""

    @abstractmethod
    def run_cache(self) -> Iterator[Item]: ...

    @abstractmethod
    def with_keys(self, keys: Collection[str]) -> Iterator[Item]: ...

    def leftovers(self) -> Iterator[Item]:
        """The files under a random name that a killed transfer left, whoever's they are."""
        return (item for item in self._below(OBJECTS) if item.key.endswith(".tmp"))

    def has_objects(self) -> bool:
        return any(True for _ in self._below(OBJECTS))

    def marker(self, workspace_id: str) -> str | None:
        """The token by which the workspace knows this store again."""
        path = self._fs.join(self._root, _MARKERS, workspace_id)
        return self._fs.read_bytes(path).decode() if self._fs.exists(path) else None

    def mark(self, workspace_id: str) -> str:
        token = secrets.token_hex(8)
        self._fs.makedirs(self._fs.join(self._root, _MARKERS), exist_ok=True)
        self._fs.pipe_file(self._fs.join(self._root, _MARKERS, workspace_id), token.encode())
        return token

    @abstractmethod
    def _below(self, folder: str) -> Iterator[Item]: ...


class FileStore(ObjectStore):
    def listings(self) -> Iterator[Item]:
        return (item for item in self._below(OBJECTS) if item.key.endswith(LISTING))

    def run_cache(self) -> Iterator[Item]:
        return self._below(RUN_CACHE)

    def with_keys(self, keys: Collection[str]) -> Iterator[Item]:
        return (item for item in self._below(OBJECTS) if item.key in keys)

    def _below(self, folder: str) -> Iterator[Item]:
        fs, start = self._fs, self._fs.join(self._root, folder.rstrip("/"))
        for path in _local_files(start) if fs.protocol == "local" else fs.find(start) if fs.exists(start) else ():
            key = "/".join(fs.relparts(path, self._root))
            yield Item(key, partial(fs.read_bytes, path), partial(fs.remove, path))


class S3Store(ObjectStore):
    """Each version of an object is an item, as is each unfinished upload."""

    def __init__(self, fs: Any, root: str) -> None:
        super().__init__(fs, root)
        self._bucket = Bucket(fs.fs, root)

    def listings(self) -> Iterator[Item]:
        return self._items(
            lambda stored: stored.key.startswith(OBJECTS) and stored.key.endswith(LISTING) and not stored.upload
        )

    def run_cache(self) -> Iterator[Item]:
        return self._items(lambda stored: stored.key.startswith(RUN_CACHE) and not stored.upload)

    def with_keys(self, keys: Collection[str]) -> Iterator[Item]:
        listed = {stored for stored in self._all if stored.key in keys}
        return map(self._item, listed | {*self._bucket.uploads_of(key for key in keys if not key.endswith(_SMALL))})

    def _below(self, folder: str) -> Iterator[Item]:
        return self._items(lambda stored: stored.key.startswith(folder) and not stored.upload)

    @cached_property
    def _all(self) -> list[Stored]:
        return self._bucket.find(lambda key: key.startswith((OBJECTS, RUN_CACHE)))

    def _items(self, is_meant: Callable[[Stored], bool]) -> Iterator[Item]:
        return map(self._item, filter(is_meant, self._all))

    def _item(self, stored: Stored) -> Item:
        return Item(stored.key, partial(self._bucket.read, stored), partial(self._bucket.delete, stored))


def _local_files(folder: str) -> list[str]:
    """A folder that cannot be read is an error. DVC's own listing would pass over it."""

    def fail(error: OSError) -> None:
        if not isinstance(error, FileNotFoundError):
            raise error

    return [
        str(Path(parent, name))
        for parent, _, names in os.walk(folder, onerror=fail, followlinks=True)
        for name in names
    ]


def store_of(remote: Any) -> ObjectStore:
    if remote.fs.version_aware:
        raise RunFailed("it is version_aware, and keeps files under their paths and not their hashes")
    if remote.fs.protocol in ("http", "https"):
        raise RunFailed("files behind HTTP can be neither listed nor deleted")
    if remote.fs.protocol == "local" and not Path(remote.path).is_dir():
        raise FileNotFoundError(f"there is no folder {remote.path}")
    return (S3Store if remote.fs.protocol == "s3" else FileStore)(remote.fs, remote.path)
