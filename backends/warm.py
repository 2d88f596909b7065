"""What a resident process keeps of files between runs. An entry lasts only as long as its file is unchanged."""

from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, TypeVar

T = TypeVar("T")
Identity = tuple[int, int, int, int]

_kept: dict[Identity, tuple[set[Path], dict[Hashable, Any]]] = {}
_keepers: list[object] = []


@contextmanager
def keeping_files() -> Iterator[None]:
    _keepers.append(keeper := object())
    try:
        yield
    finally:
        _keepers.remove(keeper)
        _kept.clear()


def identity_of(path: Path) -> Identity | None:
    """Rescind replaces files and never edits them. A hard link has its original's identity."""
    with suppress(OSError):
        found = path.stat()
        return found.st_dev, found.st_ino, found.st_size, found.st_mtime_ns
    return None


def of_file(path: Path, key: Hashable, compute: Callable[[], T]) -> T:
    if not _keepers or (identity := identity_of(path)) is None:
        return compute()
    paths, values = _kept.setdefault(identity, (set(), {}))
    paths.add(path)
    if key not in values:
        values[key] = compute()
    return values[key]


def forget_files(*, everything: bool = False) -> None:
    """Drop what came from files that are gone, and with it the rows of anyone who has been erased."""
    for identity, (paths, _) in list(_kept.items()):
        if everything or identity not in map(identity_of, list(paths)):
            _kept.pop(identity, None)
