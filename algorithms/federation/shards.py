"""The stored data: a Parquet file for each client, one for the server, and a manifest."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from ...domain import schema
from ...domain.errors import InputError
from ...domain.keyed import digest_of, keyed_int
from ...domain.manifest import FILE_NAME, ClientShard, Ingestion, Manifest, shard_file
from ...domain.pseudonyms import Pseudonymiser
from ...domain.requests import RequestKind
from ..models.feature_cache import FeatureCache
from .site import Site

SERVER_FILE = "server.parquet"


@dataclass(frozen=True)
class Shards:
    folder: Path
    manifest: Manifest

    @classmethod
    def open(cls, folder: Path) -> "Shards":
        shards = cls(folder, Manifest.read(folder))
        if missing := [path for path in shards.files if not path.is_file()]:
            raise InputError(f"The shard {missing[0]} is missing. Run `dvc checkout` or `dvc pull`.")
        return shards

    @classmethod
    def write(
        cls,
        folder: Path,
        records: pa.Table,
        pseudonym: Pseudonymiser,
        ingestion: Ingestion | None = None,
    ) -> "Shards":
        """Store records that have an id, a subject, a client and a split."""
        folder.mkdir(parents=True, exist_ok=True)
        records = with_keys(records.sort_by(schema.ID), pseudonym)
        at_server = np.isin(records[schema.SPLIT].to_numpy(), [split.value for split in schema.SERVER_SPLITS])
        pq.write_table(records.filter(at_server), folder / SERVER_FILE)
        rows_of: dict[str, list[int]] = {}
        for row, client in enumerate(records[schema.CLIENT].to_pylist()):
            if not at_server[row]:
                rows_of.setdefault(client, []).append(row)
        # A drawn client's name identifies no one.
        named = ingestion is None or schema.CLIENT in ingestion.roles
        clients = []
        for client in sorted(rows_of, key=lambda name: (len(name), name)):
            rows, key = records.take(rows_of[client]), pseudonym(RequestKind.CLIENT, client)
            is_person = named and len(rows[schema.SUBJECT].unique()) == 1
            clients.append(ClientShard(key[:12] if is_person else client, shard_file(key), keyed_int("client", client)))
            pq.write_table(rows, folder / clients[-1].file)
        manifest = Manifest(clients, ingestion or Ingestion())
        manifest.write(folder)
        return cls(folder, manifest)

    @property
    def clients(self) -> Sequence[ClientShard]:
        return self.manifest.clients

    @property
    def files(self) -> list[Path]:
        """The Parquet files, the server's first."""
        return [self.folder / name for name in (SERVER_FILE, *(client.file for client in self.clients))]

    @property
    def digest(self) -> str:
        return digest_of([hash_file(path, "sha256") for path in (self.folder / FILE_NAME, *self.files)])

    def server(self, cache: FeatureCache | None = None) -> Site:
        return Site("server", self.folder / SERVER_FILE, 0, cache or FeatureCache())

    def sites(self, cache: FeatureCache | None = None) -> list[Site]:
        return [Site(one.name, self.folder / one.file, one.stream, cache or FeatureCache()) for one in self.clients]


def hash_file(path: Path, algorithm: str) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, algorithm).hexdigest()


def with_keys(records: pa.Table, pseudonym: Pseudonymiser) -> pa.Table:
    for kind, column in schema.IDENTIFYING_COLUMN.items():
        values = records[column].to_pylist() if column in records.schema.names else [None] * len(records)
        keys = {value: None if value is None else pseudonym(kind, value) for value in set(values)}
        records = records.append_column(
            schema.pseudonym_column(kind), pa.array([keys[value] for value in values], pa.string())
        )
    for name, column in ((schema.RECORD_STREAM, schema.ID), (schema.SUBJECT_STREAM, schema.SUBJECT)):
        streams = [keyed_int(name, value) for value in records[column].to_pylist()]
        records = records.append_column(name, pa.array(streams, pa.int64()))
    return records
