"""Delete every version of the shards but the stored one, from DVC's cache, run cache and remotes.

`dvc gc` cannot do this: it takes no list of files, and would empty a shared cache of other projects' objects.
"""

import re
from collections import Counter
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from dvc.repo import Repo

from ...algorithms.federation.shards import Shards
from ...domain.errors import CheckFailed, RunFailed
from ..ledger.ledger import Fact
from ..workspace import Workspace
from .objects import PARTIAL, object_ids, remote_addresses, repository
from .stores import LISTING, OBJECTS, FileStore, Item, ObjectStore, store_of

_CACHE, _FORMER = "DVC cache", "rescind-former"


@dataclass(frozen=True)
class Swept:
    files: dict[str, int]
    """The count for each store."""
    lost_remotes: list[str]
    """The remotes that DVC's settings no longer name, and that could not be reached without them."""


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
        former, lost = _former_remotes(repo, ledger.known(Fact.DATA_REMOTE) - remote_addresses(repo))
        stores = [*_stores(workspace, repo, delete), *former]
        ours = ledger.known(Fact.DATA_OBJECT)
        for name, store in stores:
            with _reaching(name, delete):
                ours |= _listed_with_our_shards(store, shards)
        if delete:
            ledger.remember(Fact.DATA_OBJECT, ours)
        old = ours - object_ids(shards)
        for name, store in stores:
            with _reaching(name, delete):
                counts[name] += len(found := _holding(store, old))
                for item in found if delete else ():
                    item.delete()
    return Swept(dict(counts), lost)


def _stores(workspace: Workspace, repo: Repo, delete: bool) -> Iterator[tuple[str, ObjectStore]]:
    # `dvc cache dir` leaves behind what the default cache held.
    for folder in {Path(repo.cache.legacy.path).resolve(), (workspace.root / ".dvc" / "cache").resolve()}:
        yield _CACHE, FileStore(repo.cache.legacy.fs, str(folder))
    for remote in repo.config["remote"]:
        with _reaching(name := f"DVC remote {remote}", delete):
            store = store_of(repo.cloud.get_remote(remote))
        yield name, store


def _former_remotes(repo: Repo, addresses: Collection[str]) -> tuple[list[tuple[str, ObjectStore]], list[str]]:
    """The remotes that answer, and the addresses of the rest."""
    stores, lost = [], []
    for address in sorted(addresses):
        repo.config["remote"][_FORMER] = {"url": address}
        try:
            list((store := store_of(repo.cloud.get_remote(_FORMER))).listings())
            stores.append((f"former DVC remote {address}", store))
        except Exception:
            lost.append(address)
        del repo.config["remote"][_FORMER]
    return stores, lost


def _listed_with_our_shards(store: ObjectStore, shards: Shards) -> set[str]:
    """A restored ledger does not know the versions made after its backup. No other project has our shards' names."""
    names, ids = {f'"{client.file}"'.encode() for client in shards.clients}, set()
    for listing in store.listings():
        if any(map((content := listing.read()).__contains__, names)):
            ids |= {listing.key.removeprefix(OBJECTS).replace("/", ""), *_ids_after(b'"md5": "', content)}
    return ids


def _holding(store: ObjectStore, ids: Collection[str]) -> list[Item]:
    keys = {f"{OBJECTS}{md5[:2]}/{md5[2:]}{ending}" for md5 in ids for ending in ("", PARTIAL)}
    entries = [entry for entry in store.run_cache() if not _ids_after(b"md5: ", entry.read()).isdisjoint(ids)]
    return [*store.with_keys(keys), *entries]


def _ids_after(label: bytes, content: bytes) -> set[str]:
    return set(
        map(bytes.decode, re.findall(label + rb"'?([0-9a-f]{32}(?:%b)?)" % re.escape(LISTING.encode()), content))
    )


@contextmanager
def _reaching(store: str, delete: bool) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        outcome = "purged ({}), so no request was marked erased" if delete else "searched ({}), so it may hold old data"
        removal = "" if store == _CACHE else ", or if it holds nothing remove it with `dvc remote remove`"
        raise RunFailed(
            f"The {store} could not be {outcome.format(error)}. Make it reachable{removal}. Then run the command again."
        ) from error
