"""The stored data: a Parquet file for each client, one for the server, and a manifest."""

import hashlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa

from ...domain import schema
from ...domain.errors import InputError
from ...domain.keyed import digest_of, keyed_int
from ...domain.manifest import FILE_NAME, ClientShard, Ingestion, Manifest, shard_file
from ...domain.pseudonyms import Pseudonymiser
from ...domain.requests import RequestKind
from .chunks import pc, write_chunks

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
        cls, folder: Path, records: pa.Table, pseudonym: Pseudonymiser, ingestion: Ingestion | None = None
    ) -> "Shards":
        """Store records that have an id, a subject, a client and a split, outside any workspace."""
        folder.mkdir(parents=True, exist_ok=True)
        clients = []
        for client, rows in distribute(records, pseudonym, ingestion):
            write_chunks(folder / (client.file if client else SERVER_FILE), [rows])
            clients += [client] if client else []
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


def distribute(
    records: pa.Table, pseudonym: Pseudonymiser, ingestion: Ingestion | None
) -> Iterator[tuple[ClientShard | None, pa.Table]]:
    """The server's rows and then each client's, in the order of their ids and with their keys."""
    order = pc.sort_indices(records[schema.ID]).to_numpy()
    server_splits = () if ingestion and ingestion.site else schema.SERVER_SPLITS
    at_server = pc.is_in(records[schema.SPLIT], pa.array([split.value for split in server_splits], pa.string()))
    if pc.any(pc.and_not(pc.is_null(records[schema.CLIENT]), at_server)).as_py():
        raise ValueError("A record that is not the server's has no client.")
    homes = pc.if_else(at_server, None, records[schema.CLIENT].cast(pa.string())).take(order)
    rows_of: dict[str | None, list[int]] = {None: []}
    for row, home in zip(order.tolist(), homes.to_pylist(), strict=True):
        rows_of.setdefault(home, []).append(row)
    # Taking rows from a column in chunks would join the chunks again for every client.
    records = records.combine_chunks()

    def rows_at(home: str | None) -> pa.Table:
        return with_keys(records.take(pa.array(rows_of[home], pa.int64())), pseudonym)

    yield None, rows_at(None)
    # A drawn client's name identifies no one.
    is_named = ingestion is None or schema.CLIENT in ingestion.roles
    for client in sorted((name for name in rows_of if name is not None), key=lambda name: (len(name), name)):
        key, rows = pseudonym(RequestKind.CLIENT, client), rows_at(client)
        is_person = is_named and len(rows[schema.SUBJECT].unique()) == 1
        yield ClientShard(key[:12] if is_person else client, shard_file(key), keyed_int("client", client)), rows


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
