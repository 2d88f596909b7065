"""The stored data: a Parquet file for each client, one for the server, and a manifest."""

import hashlib
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa

from ...domain import schema
from ...domain.errors import InputError
from ...domain.keyed import digest_of, keyed_int
from ...domain.manifest import FILE_NAME, ClientShard, Ingestion, Manifest, shard_file
from ...domain.pseudonyms import Pseudonymiser
from ...domain.requests import RequestKind
from ..core.feature_cache import FeatureCache
from .chunks import pc, write_chunks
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
        filled: Callable[[pa.Table], Iterable[pa.Table]] = lambda rows: [rows],
    ) -> "Shards":
        """Store records that have an id, a subject, a client and a split.

        If the records only point to their media, `filled` gives a shard's rows with those put in, piece by piece.
        """
        folder.mkdir(parents=True, exist_ok=True)
        order = pc.sort_indices(records[schema.ID]).to_numpy()
        at_server = pc.is_in(records[schema.SPLIT], pa.array([split.value for split in schema.SERVER_SPLITS]))
        if pc.any(pc.and_not(pc.is_null(records[schema.CLIENT]), at_server)).as_py():
            raise ValueError("A record that is not the server's has no client.")
        forget_clients = pc.if_else(at_server, None, records[schema.CLIENT].cast(pa.string())).take(order)
        rows_of: dict[str | None, list[int]] = {None: []}
        for row, forget_client in zip(order.tolist(), forget_clients.to_pylist(), strict=True):
            rows_of.setdefault(forget_client, []).append(row)
        # Taking rows from a column in chunks would join the chunks again for every client.
        records = records.combine_chunks()

        def write(name: str, rows: list[int]) -> pa.Table:
            shard = with_keys(records.take(pa.array(rows, pa.int64())), pseudonym)
            write_chunks(folder / name, filled(shard))
            return shard

        write(SERVER_FILE, rows_of[None])
        # A drawn client's name identifies no one.
        named = ingestion is None or schema.CLIENT in ingestion.roles
        clients = []
        for client in sorted((name for name in rows_of if name is not None), key=lambda name: (len(name), name)):
            key = pseudonym(RequestKind.CLIENT, client)
            subjects = write(shard_file(key), rows_of[client])[schema.SUBJECT].unique()
            is_person = named and len(subjects) == 1
            clients.append(ClientShard(key[:12] if is_person else client, shard_file(key), keyed_int("client", client)))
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
