"""Delete every version of the shards but the stored one, from DVC's cache, run cache and remotes.

`dvc gc` cannot do this: it takes no list of files, and would empty a shared cache of other projects' objects.
"""

import hashlib
import re
from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass

from ...algorithms.federation.shards import SERVER_FILE, Shards
from ...domain.errors import CheckFailed
from ...domain.manifest import FILE_NAME
from ..ledger.ledger import Fact
from ..workspace import Workspace
from .objects import PARTIAL, object_ids, repository
from .places import Place, find_places, reaching, unproven
from .stores import LISTING, OBJECTS, Item, ObjectStore

_SHARD_NAME = re.compile(r"[0-9a-f]{32}\.parquet")
_TELLING_BYTES = 64


@dataclass(frozen=True)
class Swept:
    files: dict[str, int]
    """The count for each store."""
    lost_remotes: list[str]
    """The remotes and caches that DVC's settings no longer name, and that could not be reached or vouched for."""


def delete_old_data(workspace: Workspace) -> Swept:
    """Delete the old data, with the run-cache entries that name it."""
    return _sweep(workspace, delete=True)


def count_old_data(workspace: Workspace) -> dict[str, int]:
    """What `delete_old_data` would delete."""
    return _sweep(workspace, delete=False).files


def _sweep(workspace: Workspace, *, delete: bool) -> Swept:
    shards, ledger, counts = Shards.open(workspace.shards), workspace.ledger, Counter()
    if shards.manifest.ingestion.id in ledger.known(Fact.OUTGROWN_INGESTION):
        raise CheckFailed(
            "The stored data is from before records were added, so a request could miss what the model has learned. "
            "Restore the newer data with `git checkout` and `dvc pull`, or `rescind ingest` those records again."
        )
    with repository(workspace) as repo:
        places, ours, holding_ours = find_places(workspace, repo, delete), ledger.known(Fact.DATA_OBJECT), set()
        for place in places.all:
            with reaching(place.name, delete):
                ours |= (listed := _listed_with_our_shards(place.store, shards))
            holding_ours |= {place.address} if listed and place.address else set()
        lost = unproven(workspace, places, holding_ours, delete)
        if delete:
            ledger.remember(Fact.DATA_OBJECT, ours)
        old = ours - object_ids(shards)
        for place in places.all:
            with reaching(place.name, delete):
                leftovers = [item for item in place.store.leftovers() if _is_of(old, item.read(), places.caches)]
                counts[place.name] += len(found := [*leftovers, *_holding(place.store, old)])
                for item in found if delete else ():
                    item.delete()
    return Swept(dict(counts), lost)


def _listed_with_our_shards(store: ObjectStore, shards: Shards) -> set[str]:
    """A restored ledger does not know the versions made after its backup, so they are recognised by their files.

    A folder that holds anything else is someone's own, whatever shards were copied into it.
    """
    clients, ids = {client.file for client in shards.clients}, set()
    for listing in store.listings():
        names = set(map(bytes.decode, re.findall(rb'"relpath": "([^"]*)"', content := listing.read())))
        others = names - {FILE_NAME, SERVER_FILE}
        if len(others) == len(names) - 2 and others & clients and all(map(_SHARD_NAME.fullmatch, others)):
            ids |= {listing.key.removeprefix(OBJECTS).replace("/", ""), *_ids_after(b'"md5": "', content)}
    return ids


def _is_of(ids: Collection[str], content: bytes, caches: list[Place]) -> bool:
    """Whether a leftover is one of these objects, or the start of one that a cache still has."""
    if hashlib.md5(content, usedforsecurity=False).hexdigest() in ids:
        return True
    cached = (item for cache in caches for item in cache.store.with_keys(_keys(ids)))
    return len(content) >= _TELLING_BYTES and any(item.read().startswith(content) for item in cached)


def _keys(ids: Collection[str]) -> set[str]:
    return {f"{OBJECTS}{md5[:2]}/{md5[2:]}{ending}" for md5 in ids for ending in ("", PARTIAL)}


def _holding(store: ObjectStore, ids: Collection[str]) -> list[Item]:
    entries = [entry for entry in store.run_cache() if not _ids_after(b"md5: ", entry.read()).isdisjoint(ids)]
    return [*store.with_keys(_keys(ids)), *entries]


def _ids_after(label: bytes, content: bytes) -> set[str]:
    return set(
        map(bytes.decode, re.findall(label + rb"'?([0-9a-f]{32}(?:%b)?)" % re.escape(LISTING.encode()), content))
    )
