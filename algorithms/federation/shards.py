"""The stored data: a Parquet file for each client, one for the server, and a manifest."""

import hashlib
import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from ...domain import schema
from ...domain.errors import InputError
from ...domain.keyed import digest_of, keyed_int
from ...domain.pseudonyms import Pseudonymiser
from ...domain.requests import RequestKind
from ..models.feature_cache import FeatureCache
from .site import Site

FORMAT_VERSION = 1
MANIFEST = "manifest.json"
SERVER_FILE = "server.parquet"


@dataclass(frozen=True)
class ClientShard:
    name: str
    """A pseudonym if the client is one person."""
    file: str
    stream: int


@dataclass(frozen=True)
class Shards:
    folder: Path
    clients: Sequence[ClientShard]
    """In the order of their real names, which no key or erasure changes."""
    settings: Mapping[str, Any]
    """The params that ingestion used."""

    @classmethod
    def open(cls, folder: Path) -> "Shards":
        if not (folder / MANIFEST).is_file():
            raise InputError(f"There is no data in {folder}. Run `dvc checkout` or `dvc pull`, or else `dvc repro`.")
        manifest = json.loads((folder / MANIFEST).read_text())
        if manifest["format"] > FORMAT_VERSION:
            raise InputError(f"The data in {folder} has format {manifest['format']}. Upgrade Rescind to read it.")
        return cls(folder, [ClientShard(**client) for client in manifest["clients"]], manifest["settings"])

    @classmethod
    def write(
        cls,
        folder: Path,
        records: pa.Table,
        pseudonym: Pseudonymiser,
        settings: Mapping[str, Any] | None = None,
        *,
        drawn_clients: bool = False,
    ) -> "Shards":
        """Store records that have an id, a subject, a client and a split. A drawn client's name identifies no one."""
        folder.mkdir(parents=True, exist_ok=True)
        records = _with_keys(records.sort_by(schema.ID), pseudonym)
        at_server = np.isin(records[schema.SPLIT].to_numpy(), [split.value for split in schema.SERVER_SPLITS])
        pq.write_table(records.filter(at_server), folder / SERVER_FILE)
        rows_of: dict[str, list[int]] = {}
        for row, client in enumerate(records[schema.CLIENT].to_pylist()):
            if not at_server[row]:
                rows_of.setdefault(client, []).append(row)
        clients = []
        for client in sorted(rows_of, key=lambda name: (len(name), name)):
            rows, key = records.take(rows_of[client]), pseudonym(RequestKind.CLIENT, client)
            is_person = len(rows[schema.SUBJECT].unique()) == 1 and not drawn_clients
            clients.append(
                ClientShard(key[:12] if is_person else client, f"{key}.parquet", keyed_int("client", client))
            )
            pq.write_table(rows, folder / clients[-1].file)
        shards = cls(folder, clients, settings or {})
        shards.write_manifest()
        return shards

    def write_manifest(self) -> None:
        manifest = {"format": FORMAT_VERSION, "settings": self.settings, "clients": list(map(asdict, self.clients))}
        (self.folder / MANIFEST).write_text(json.dumps(manifest, indent=1))

    @property
    def files(self) -> list[Path]:
        """The Parquet files, the server's first."""
        return [self.folder / name for name in (SERVER_FILE, *(client.file for client in self.clients))]

    @property
    def digest(self) -> str:
        return digest_of([hash_file(path, "sha256") for path in (self.folder / MANIFEST, *self.files)])

    def server(self, cache: FeatureCache | None = None) -> Site:
        return Site("server", self.folder / SERVER_FILE, 0, cache or FeatureCache())

    def sites(self, cache: FeatureCache | None = None) -> list[Site]:
        return [Site(one.name, self.folder / one.file, one.stream, cache or FeatureCache()) for one in self.clients]


def hash_file(path: Path, algorithm: str) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, algorithm).hexdigest()


def _with_keys(records: pa.Table, pseudonym: Pseudonymiser) -> pa.Table:
    for kind, column in schema.IDENTIFYING_COLUMN.items():
        values = records[column].to_pylist() if column in records.schema.names else [None] * len(records)
        keys = {value: pseudonym(kind, value) for value in set(values) if value is not None}
        records = records.append_column(schema.pseudonym_column(kind), pa.array(map(keys.get, values), pa.string()))
    for name, column in ((schema.RECORD_STREAM, schema.ID), (schema.SUBJECT_STREAM, schema.SUBJECT)):
        streams = [keyed_int(name, value) for value in records[column].to_pylist()]
        records = records.append_column(name, pa.array(streams, pa.int64()))
    return records
