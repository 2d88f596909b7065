"""Every DVC cache and remote that the workspace has used, and the proof that a store is the one that was written to."""

import json
import os
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from dvc.repo import Repo

from ...domain.errors import RunFailed
from ..ledger.ledger import Fact
from ..workspace import Workspace
from .stores import FileStore, ObjectStore, store_of

CACHE = "DVC cache"
_FORMER = "rescind-former"
_FROM_ENVIRONMENT = {"endpointurl": ("AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL"), "profile": ("AWS_PROFILE",)}


@dataclass(frozen=True)
class Place:
    name: str
    store: ObjectStore
    address: str | None = None
    """A remote's, as the ledger has it."""


@dataclass
class Places:
    configured: list[Place] = field(default_factory=list)
    former: list[Place] = field(default_factory=list)
    caches: list[Place] = field(default_factory=list)
    lost: list[str] = field(default_factory=list)
    """The former remotes and caches that do not answer."""

    @property
    def all(self) -> list[Place]:
        """The caches come last, since what they hold identifies the leftovers in the others."""
        return [*self.configured, *self.former, *self.caches]


def remember_places(workspace: Workspace, repo: Repo) -> None:
    workspace.ledger.remember(Fact.DATA_REMOTE, map(address_of, repo.config["remote"].values()))
    # One inside the workspace moves with it, and a copy of the workspace must not purge the original's.
    cache = Path(repo.cache.legacy.path).resolve()
    is_inside = cache.is_relative_to(workspace.root)
    workspace.ledger.remember(Fact.DATA_CACHE, [str(cache.relative_to(workspace.root) if is_inside else cache)])


def address_of(remote: Mapping[str, Any]) -> str:
    """The settings that say which store a remote is, without any password. A bucket's name alone does not."""
    settings = {"url": str(remote["url"])}
    for name, variables in _FROM_ENVIRONMENT.items() if settings["url"].startswith("s3://") else ():
        if value := remote.get(name) or next(filter(None, map(os.environ.get, variables)), None):
            settings[name] = value
    settings = {name: re.sub(r"(://[^:/@]*):.*@", r"\1@", value) for name, value in settings.items()}
    return json.dumps(settings) if len(settings) > 1 else settings["url"]


def find_places(workspace: Workspace, repo: Repo, delete: bool) -> Places:
    places, ledger = Places(), workspace.ledger
    for remote, settings in list(repo.config["remote"].items()):
        with reaching(name := f"DVC remote {remote}", delete):
            places.configured.append(Place(name, store_of(repo.cloud.get_remote(remote)), address_of(settings)))
    # The first release remembered a bucket's name alone.
    current = {text for place in places.configured if place.address for text in (place.address, _url(place.address))}
    for address in sorted(ledger.known(Fact.DATA_REMOTE) - current):
        repo.config["remote"][_FORMER] = _settings(address)
        try:
            list((store := store_of(repo.cloud.get_remote(_FORMER))).listings())
            places.former.append(Place(f"former DVC remote {shown(address)}", store, address))
        except Exception:
            places.lost.append(address)
        del repo.config["remote"][_FORMER]
    usual = {Path(repo.cache.legacy.path).resolve(), (workspace.root / ".dvc" / "cache").resolve()}
    for folder in sorted(usual | {workspace.root / known for known in ledger.known(Fact.DATA_CACHE)}):
        if folder in usual or folder.is_dir():
            places.caches.append(Place(CACHE, FileStore(repo.cache.legacy.fs, str(folder))))
        else:
            places.lost.append(str(folder))
    return places


def unproven(workspace: Workspace, places: Places, holding_ours: set[str], delete: bool) -> list[str]:
    """The former stores that may still hold data. A configured remote that cannot be vouched for is an error.

    An empty listing proves nothing: a mount point that is not mounted gives one too. `holding_ours` are the addresses
    of the remotes that have objects of this workspace.
    """
    marked = dict(fact.split(" ", 1)[::-1] for fact in workspace.ledger.known(Fact.REMOTE_MARKER))
    seen, doubtful = set(), list(places.lost)
    for place in (*places.configured, *places.former):
        assert place.address is not None
        with reaching(place.name, delete):
            token = place.store.marker(workspace.id)
            is_new = place.address not in marked and place.store.has_objects()
            if token or is_new or place.address in holding_ours:
                if delete:
                    token = token or place.store.mark(workspace.id)
                    workspace.ledger.remember(Fact.REMOTE_MARKER, [f"{token} {place.address}"])
                seen.add(token)
            elif place in places.former:
                doubtful.append(place.address)
            else:
                raise RunFailed(
                    "it has neither this workspace's marker nor its data, as when a disk is not mounted. "
                    "If it is the right place, `dvc push` to it"
                )
    # A store that has only moved still has its marker.
    return [shown(address) for address in doubtful if marked.get(address, "") not in seen]


def shown(address: str) -> str:
    return " at ".join(value for name, value in _settings(address).items() if name != "profile")


@contextmanager
def reaching(store: str, delete: bool) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        outcome = "purged ({}), so no request was marked erased" if delete else "searched ({}), so it may hold old data"
        removal = "" if store == CACHE else ", or if it holds nothing remove it with `dvc remote remove`"
        raise RunFailed(
            f"The {store} could not be {outcome.format(error)}. Make it reachable{removal}. Then run the command again."
        ) from error


def _settings(address: str) -> dict[str, str]:
    return json.loads(address) if address.startswith("{") else {"url": address}


def _url(address: str) -> str:
    return _settings(address)["url"]
