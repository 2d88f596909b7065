"""The list of a workspace's data shards."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from .errors import InputError
from .formats import refuse_newer

FORMAT_VERSION = 1
FILE_NAME = "manifest.json"


@dataclass(frozen=True)
class ClientShard:
    name: str
    """A pseudonym if the client is one person."""
    file: str
    stream: int


@dataclass(frozen=True)
class Ingestion:
    """What ingestion was told and what it found."""

    id: str = ""
    settings: Mapping[str, Any] = field(default_factory=dict)
    roles: Sequence[str] = ()
    """Those that the source had a column for."""
    drawn_splits: Sequence[str] = ()
    classes_are_people: bool = False
    grown_from: Sequence[str] = ()
    """Its ids before each time that records were added. Those that it had then kept their splits and clients."""


@dataclass(frozen=True)
class Manifest:
    clients: Sequence[ClientShard]
    """In the order of their real names, which no key or erasure changes."""
    ingestion: Ingestion

    @classmethod
    def read(cls, folder: Path) -> "Manifest":
        if not (folder / FILE_NAME).is_file():
            raise InputError(f"There is no data in {folder}. Run `dvc checkout` or `dvc pull`, or else `dvc repro`.")
        values = json.loads((folder / FILE_NAME).read_text())
        refuse_newer(f"The data in {folder}", values["format"], FORMAT_VERSION)
        return cls([ClientShard(**client) for client in values["clients"]], Ingestion(**values["ingestion"]))

    def write(self, folder: Path) -> None:
        (folder / FILE_NAME).write_text(json.dumps({"format": FORMAT_VERSION, **asdict(self)}, indent=1))


def shard_file(client_pseudonym: str) -> str:
    return f"{client_pseudonym}.parquet"
