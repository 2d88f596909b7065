"""The seam to one site's rows: a client's, or the server's own."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Sequence, Set
from dataclasses import dataclass

import pyarrow as pa

from ...domain import schema
from ...domain.batching import Matches
from ...domain.requests import RequestKind, Selector
from ..sources.media_store import MediaStore

PSEUDONYM_COLUMNS = [schema.pseudonym_column(kind) for kind in RequestKind]


@dataclass(frozen=True)
class Retained:
    """What a site had and what it has staged, for a check that does not trust the deletion."""

    before: pa.Table
    """The stored records' pseudonyms, and whether a keyword picks them."""
    after: pa.Table
    """The pseudonyms of the staged records, read back."""
    is_untouched: bool = False
    """The staged file is the stored one."""


class SiteStore(ABC):
    """The next version of a site's rows is staged beside the stored one, and takes its place on `commit`."""

    @abstractmethod
    def ingest(self, chunks: Iterable[pa.Table]) -> None:
        """Stage these rows as all that the site holds."""

    @abstractmethod
    def match(self, selectors: Collection[Selector], held: Collection[Selector] = ()) -> Matches:
        """Count the stored records of each selector."""

    @abstractmethod
    def stage(self, selectors: Collection[Selector]) -> Retained:
        """Stage the stored rows without the selected ones."""

    @abstractmethod
    def commit(self) -> None:
        """Put the staged rows in place of the stored ones, in one step."""

    @abstractmethod
    def purge(self, selectors: Collection[Selector]) -> int:
        """Delete what was computed from the selected records, while they are still stored. Returns the file count."""

    @abstractmethod
    def verify(self) -> None:
        """Raise if the stored rows cannot be read."""

    @abstractmethod
    def digest(self, *, staged: bool = False) -> str:
        """The SHA-256 of the stored or the staged rows."""

    @abstractmethod
    def feature_names(self) -> set[str]:
        """The files in the feature cache that the stored records account for."""

    @abstractmethod
    def media_of(self, selectors: Collection[Selector]) -> list[tuple[Selector, str]]:
        """The images and clips of each selector's records, named by their content."""

    @abstractmethod
    def records_with_media(self, names: Collection[str], leaving: Collection[Selector]) -> list[tuple[str, str]]:
        """Each of these images and clips that a record which stays has, with that record's pseudonym."""

    @abstractmethod
    def split_counts(self) -> Counter[str]: ...

    @abstractmethod
    def ids_of(self, selectors: Collection[Selector], kind: RequestKind) -> set[str]:
        """The ids of this kind that the selected records have. Nothing may store or log them."""

    @abstractmethod
    def ids_like(self, kind: RequestKind, wanted: Set[str], keyed: Callable[[str], str] | None) -> Counter[str]:
        """The count of records under each id whose loose spelling, or the keyed hash of that, is wanted."""

    @abstractmethod
    def column_names(self) -> list[str]: ...

    @abstractmethod
    def columns(self, names: Sequence[str]) -> pa.Table:
        """Those of these columns that the site has. They can hold identities, which nothing may store or log."""

    @abstractmethod
    def rows(self, media: MediaStore) -> pa.Table:
        """All stored rows, for validation and for adding records. Images and clips are left in `media`."""
