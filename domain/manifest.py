"""The list of a workspace's data shards."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from .errors import InputError
from .formats import reading_stored, refuse_newer
from .records import JsonRecord

FORMAT_VERSION = 1
READING = 2
"""Today's rules: ids are folded, and numbers lose their units, cell by cell."""
FILE_NAME = "manifest.json"


@dataclass(frozen=True)
class ClientShard:
    name: str
    """The client's name, or its pseudonym if the client is one person."""
    file: str
    stream: int


@dataclass(frozen=True)
class Ingestion:
    """What ingestion was told and what it found."""

    id: str = ""
    settings: Mapping[str, Any] = field(default_factory=dict)
    roles: Sequence[str] = ()
    """The roles that the source had a column for."""
    drawn_splits: Sequence[str] = ()
    classes_are_people: bool = False
    grown_from: Sequence[str] = ()
    """The ids that it had before each addition of records. The earlier records kept their splits and clients."""
    reading: int = 1
    """The rules by which its cells were read. Those of the first release let one row decide how others are stored."""
    site: str | None = None
    """In a site's own folder, its name. Its one shard then holds its test records too."""


@dataclass(frozen=True)
class Manifest(JsonRecord):
    clients: Sequence[ClientShard]
    """The shards, in the order of the clients' real names, which no key or erasure changes."""
    ingestion: Ingestion

    @classmethod
    def read(cls, folder: Path) -> "Manifest":
        if not (folder / FILE_NAME).is_file():
            raise InputError(f"There is no data in {folder}. Run `dvc checkout` or `dvc pull`, or else `dvc repro`.")
        with reading_stored(folder / FILE_NAME, "Run `dvc checkout --force` or `dvc pull --force`."):
            values = json.loads((folder / FILE_NAME).read_text())
            refuse_newer(f"The data in {folder}", values.pop("format"), FORMAT_VERSION)
            return cls.from_json(values)

    def write(self, folder: Path) -> None:
        values = self.to_json()
        if self.ingestion.site is None:
            del values["ingestion"]["site"]
        (folder / FILE_NAME).write_text(json.dumps({"format": FORMAT_VERSION, **values}, indent=1))


def shard_file(client_pseudonym: str) -> str:
    return f"{client_pseudonym}.parquet"
