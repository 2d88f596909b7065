"""All the sites of a workspace, and the manifest that lists them."""

import shutil
from collections import Counter
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path

import pyarrow as pa

from ...algorithms.federation.shards import SERVER_FILE, Shards, distribute, hash_file
from ...domain.batching import Matches
from ...domain.keyed import digest_of
from ...domain.manifest import FILE_NAME, Ingestion, Manifest
from ...domain.requests import RequestKind, Selector
from ..sources.media_store import MediaStore
from ..workspace import Workspace
from .local import LocalSiteStore
from .store import Retained, SiteStore


class Sites:
    def __init__(self, workspace: Workspace, manifest: Manifest, *, is_staged: bool = False) -> None:
        self.manifest, self._workspace, self._is_staged = manifest, workspace, is_staged
        self._files = [SERVER_FILE, *(client.file for client in manifest.clients)]
        self.stores = [_store(workspace, name) for name in self._files]
        """The server's store, and then each client's."""

    @classmethod
    def open(cls, workspace: Workspace) -> "Sites":
        """The stored data. Open it again after a commit."""
        sites = cls(workspace, Manifest.read(workspace.shards))
        for store in sites.stores:
            store.verify()
        return sites

    @classmethod
    def ingest(cls, workspace: Workspace, records: pa.Table, ingestion: Ingestion, media: MediaStore) -> "Sites":
        """Stage the records as all the data. Returns the staged sites, whose ingestion has a new id."""
        _start_staging(workspace)
        clients = []
        try:
            for client, rows in distribute(records, workspace.pseudonym, ingestion):
                _store(workspace, client.file if client else SERVER_FILE).ingest(media.filled(rows))
                clients += [client] if client else []
        except BaseException:
            shutil.rmtree(workspace.staging, ignore_errors=True)
            raise
        unnamed = cls._staged(workspace, Manifest(clients, ingestion))
        return cls._staged(workspace, Manifest(clients, replace(ingestion, id=unnamed.digest)))

    def stage(self, selectors: Collection[Selector]) -> tuple["Sites", list[Retained]]:
        """Stage the data without the selected records. Returns the staged sites, and what each one reports."""
        _start_staging(self._workspace)
        replies = [store.stage(selectors) for store in self.stores]
        clients = [client for client, reply in zip(self.manifest.clients, replies[1:], strict=True) if len(reply.after)]
        return self._staged(self._workspace, replace(self.manifest, clients=clients)), replies

    def commit(self) -> None:
        """Put these staged sites in place. At every moment, the manifest lists only files that exist."""
        folder = self._workspace.shards
        folder.mkdir(parents=True, exist_ok=True)
        for store in self.stores:
            store.commit()
        shutil.move(self._workspace.staging / FILE_NAME, folder / FILE_NAME)
        for path in self.stray_files():
            path.unlink()
        shutil.rmtree(self._workspace.staging)

    @property
    def shards(self) -> Shards:
        """The files, for DVC to version and for the client pool to train on."""
        return Shards(self._workspace.staging if self._is_staged else self._workspace.shards, self.manifest)

    @cached_property
    def digest(self) -> str:
        stores = [store.digest(staged=self._is_staged) for store in self.stores]
        return digest_of([hash_file(self.shards.folder / FILE_NAME, "sha256"), *stores])

    def match(self, selectors: Collection[Selector], held: Collection[Selector] = ()) -> Matches:
        selectors = frozenset(selectors)
        return sum((store.match(selectors, held) for store in self.stores), Matches())

    def purge(self, selectors: Collection[Selector]) -> int:
        return sum(store.purge(selectors) for store in self.stores)

    def feature_names(self) -> set[str]:
        return set().union(*(store.feature_names() for store in self.stores))

    def copies(self, selectors: Collection[Selector]) -> dict[Selector, set[str]]:
        """The pseudonyms of records that stay, and hold an image or clip identical to one of a selector's."""
        leaving = [pair for store in self.stores for pair in store.media_of(selectors)]
        names, records_with = {name for _, name in leaving}, dict[str, set[str]]()
        for store in self.stores if leaving else ():
            for name, record in store.records_with_media(names, selectors):
                records_with.setdefault(name, set()).add(record)
        found: dict[Selector, set[str]] = {}
        for selector, name in leaving:
            if name in records_with:
                found.setdefault(selector, set()).update(records_with[name])
        return found

    def ids_like(
        self, kind: RequestKind, wanted: Collection[str], keyed: Callable[[str], str] | None = None
    ) -> Counter[str]:
        texts = frozenset(wanted)
        return sum((store.ids_like(kind, texts, keyed) for store in self.stores), Counter())

    def columns(self, names: Sequence[str]) -> pa.Table:
        return pa.concat_tables(store.columns(names) for store in self.stores)

    def rows(self, media: MediaStore) -> pa.Table:
        return pa.concat_tables(store.rows(media) for store in self.stores)

    def stray_files(self) -> list[Path]:
        """The files among the shards that the manifest does not list."""
        folder = self._workspace.shards
        return sorted(
            set(filter(Path.is_file, folder.rglob("*"))) - {folder / name for name in (FILE_NAME, *self._files)}
        )

    @classmethod
    def _staged(cls, workspace: Workspace, manifest: Manifest) -> "Sites":
        manifest.write(workspace.staging)
        return cls(workspace, manifest, is_staged=True)


def _store(workspace: Workspace, file: str) -> SiteStore:
    return LocalSiteStore(workspace.shards / file, workspace.staging, workspace.features)


def _start_staging(workspace: Workspace) -> None:
    shutil.rmtree(workspace.staging, ignore_errors=True)
    workspace.staging.mkdir()
