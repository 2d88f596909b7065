"""What every reader returns."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import overload

import pyarrow as pa

from .media_store import MediaStore

# What data sets call their splits, and the part that each plays here.
SPLIT_NAMES = {
    "train": "train",
    "training": "train",
    "restval": "train",
    "val": "public",
    "valid": "public",
    "validation": "public",
    "dev": "public",
    "public": "public",
    "test": "test",
    "testing": "test",
    "holdout": "holdout",
}


@dataclass(frozen=True)
class Source:
    """A user's file as a table, one row per record as found."""

    table: pa.Table
    places: Sequence[str]  # where the user finds each row, for error messages
    folder: Path  # relative media paths resolve against this
    typed_by_hand: bool = False  # every cell is text, and numbers may be spelled with commas
    title: Sequence[tuple[str, Sequence[str]]] = ()  # the place and cells of each filled row above the header
    separator: str = ""  # of the cells, in delimited text
    unread_sheets: Sequence[str] = ()  # the other sheets that hold anything, hidden ones too
    row_numbers_dropped: bool = False  # a first column with no name was taken for them
    warnings: Sequence[str] = ()  # never with a cell's content or a file's name
    media: MediaStore = field(default_factory=MediaStore)  # what the table's digests stand for


@dataclass(frozen=True)
class Numbered(Sequence[str]):
    """Places such as "line 12", spelled out only when a message needs one."""

    unit: str
    numbers: "Sequence[int] | pa.ChunkedArray"

    @classmethod
    def counting(cls, unit: str, count: int) -> "Numbered":
        return cls(unit, range(1, count + 1))

    def __len__(self) -> int:
        return len(self.numbers)

    @overload
    def __getitem__(self, index: int) -> str: ...
    @overload
    def __getitem__(self, index: slice) -> "Numbered": ...
    def __getitem__(self, index: int | slice) -> "str | Numbered":
        if isinstance(index, slice):
            return Numbered(self.unit, self.numbers[index])
        return f"{self.unit} {self.numbers[index]}"
