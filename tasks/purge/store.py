"""The seam for anything that can hold erased data."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar

from ...backends.sites import Sites
from ...domain.requests import Request
from ...domain.sites import Removal, Role
from ..context import Run

RUN_ERASE = "Run `rescind erase`."


@dataclass(frozen=True)
class Staged:
    """The next data version, validated and beside the stored one."""

    requests: Sequence[Request]
    sites: Sites
    removal: Removal
    """On a coordinator, it covers the sites' records too."""


@dataclass(frozen=True)
class Purge:
    message: str
    """What the workspace's git history calls it."""
    retained: Staged | None = None
    """None leaves the stored records as they are, and deletes only what lies around them."""


class Store(ABC):
    name: ClassVar[str]
    """The key of its check in `verify`."""
    waits_for_release: ClassVar[bool] = False
    """Whether a find here need not stop a release, as when the release deletes what it holds."""

    roles: ClassVar[Collection[Role]] = tuple(Role)
    """The kinds of workspace that have it."""

    def __init__(self, run: Run) -> None:
        self.run, self.workspace = run, run.workspace

    @abstractmethod
    def find(self) -> Iterator[str]:
        """A sentence for each thing in the store that an erasure should have deleted. It changes nothing."""

    @abstractmethod
    def purge(self, purge: Purge) -> dict[str, int]:
        """Delete those things, or raise. Returns counts of files for the receipt. It is safe to repeat."""

    def not_reached(self) -> list[str]:
        """What the purge that was just made could not reach, for the receipt."""
        return []

    def _listed(self, paths: Iterable[Path], finding: str) -> Iterator[str]:
        if names := [path.relative_to(self.workspace.root).as_posix() for path in paths]:
            yield f"{names[0]} {finding}{f', like {len(names) - 1:,} more' if names[1:] else ''}. {RUN_ERASE}"
