"""What the steps of one flow share: the run, the `step` decorator and the version of the code."""

import hashlib
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import replace
from functools import cache, cached_property
from importlib.metadata import version as installed_version
from pathlib import Path
from typing import Any, ParamSpec, TypeVar

from prefect import Task, get_run_logger, task
from prefect.cache_policies import NO_CACHE
from prefect.exceptions import MissingContextError

from ..algorithms.core.feature_cache import FeatureCache
from ..algorithms.core.forget_lock import ForgetLock
from ..algorithms.core.model import Model
from ..algorithms.federation.federation import Federation
from ..algorithms.federation.pool import ClientPool, LocalPool
from ..algorithms.federation.resume import Resumption
from ..algorithms.federation.scope import Scope
from ..algorithms.federation.site import Site, client_sites, server_site
from ..algorithms.unlearning.registry import prepared_methods
from ..backends.ledger.ledger import CacheNode, Fact
from ..backends.params_file import read_params
from ..backends.ray.nodes import mark_of
from ..backends.ray.pool import NodeCache, RayPool
from ..backends.ray.runtime import ray_runtime
from ..backends.site_files import roster_of
from ..backends.sites import Sites
from ..backends.sites.connections import keeping_link
from ..backends.sites.remote import RemoteSites
from ..backends.tracking.registry import Registry
from ..backends.warm import of_file
from ..backends.workspace import Workspace
from ..domain.batching import Matches
from ..domain.errors import InputError
from ..domain.keyed import digest_of
from ..domain.params import Params
from ..domain.params.parser import as_values
from ..domain.params.timing import AT_ONCE
from ..domain.requests import Selector
from ..domain.sites import Role
from ..domain.versions import Version
from .residence import residence_of

P = ParamSpec("P")
R = TypeVar("R")

_CODE_FOLDERS = ("domain", "algorithms", "backends", "service", "tasks", "flows")


def step(work: Callable[P, R]) -> Task[P, R]:
    """A Prefect task. A cached or stored result could hold erased data, or stand in for work that must be done."""
    name = work.__name__.replace("_", " ").capitalize()
    return task(name=name, task_run_name=name, cache_policy=NO_CACHE, persist_result=False)(work)


def tell(text: str) -> None:
    """Say in Prefect's log what a step did. Prefect keeps it for good, so it may hold no identity."""
    with suppress(MissingContextError):
        get_run_logger().info(text)


@cache
def code_version() -> str:
    """The release, and a digest of the code that ran, since a checkout may differ from any release."""
    digest = hashlib.sha256()
    for folder in _CODE_FOLDERS:
        for path in sorted((Path(__file__).parents[1] / folder).rglob("*.py")):
            digest.update(path.read_bytes())
    return f"{installed_version('rescind')}+{digest.hexdigest()[:12]}"


class Run:
    """Holds the workspace's lock. Prefect sees only this handle, never the data behind it."""

    def __init__(
        self, workspace: Workspace, params: Params, resources: ExitStack, *, changes_nothing: bool = False
    ) -> None:
        self.workspace = workspace
        self.ledger = workspace.ledger
        self.params = params
        # What a coordinator's sites hold can change at any time, so nothing of them is kept between runs.
        self.residence = residence_of(workspace) if workspace.role is Role.WHOLE else None
        self._resources, self._changes_nothing = resources, changes_nothing

    @classmethod
    @contextmanager
    def open(
        cls, folder: str, overrides: Mapping[str, Any] | None = None, *, changes_nothing: bool = False
    ) -> Iterator["Run"]:
        """`changes_nothing` keeps it from making a coordinator's sites catch up on their erasures."""
        workspace = Workspace.open(folder)
        params = read_params(workspace.params_file, overrides)
        prepared_methods(params)
        workspace.check_servers(params.servers)
        with workspace.locked(), ExitStack() as resources:
            for version in workspace.ledger.versions()[:1]:
                if (name := version.params["registry"]["name"]) != params.registry.name:
                    raise InputError(f"This workspace's models are registered as {name!r}. Restore registry.name.")
            yield cls(workspace, params, resources, changes_nothing=changes_nothing)

    @cached_property
    def sites(self) -> Sites:
        """The stored data, as it was when first asked for."""
        return Sites.open(self.workspace)

    @cached_property
    def remote(self) -> RemoteSites | None:
        """A coordinator's sites. Any other workspace has none."""
        if (roster := roster_of(self.workspace)) is None:
            return None
        link = self._resources.enter_context(keeping_link(self.workspace)).link(self.workspace, self.params, roster)
        return RemoteSites(self.workspace, self.params, link)

    @property
    def data_digest(self) -> str:
        """Of all stored data, with that of any sites as they last reported it."""
        return roster.data(self.sites.digest) if (roster := roster_of(self.workspace)) else self.sites.digest

    @property
    def ingestion_id(self) -> str:
        own = self.sites.manifest.ingestion.id
        return roster.ingestion(own) if (roster := roster_of(self.workspace)) else own

    def match(self, selectors: Collection[Selector], held: Collection[Selector] = ()) -> Matches:
        """Count each selector's records, wherever they are stored."""
        remote = self._remote_in_order()
        return self.sites.match(selectors, held) + (remote.match(selectors, held) if remote else Matches())

    def _remote_in_order(self) -> RemoteSites | None:
        if self.remote and not self._changes_nothing:
            self.remote.catch_up()
        return self.remote

    @cached_property
    def registry(self) -> Registry:
        return Registry(
            self.workspace, self.params.registry.name, self.residence.mirrored_below if self.residence else 0
        )

    @cached_property
    def pool(self) -> ClientPool:
        if remote := self._remote_in_order():
            if not remote.roster.members:
                raise InputError("No site has joined yet. Add one's card with `rescind site add`.")
            return remote.pool()
        settings, sites = self.params.pool, client_sites(self.sites.shards, FeatureCache(self.workspace.features))
        if self.residence:
            return self.residence.pool(sites, settings, lambda: self._started_pool(sites))
        return self._closed_at_the_end(self._started_pool(sites))

    def _started_pool(self, sites: list[Site]) -> ClientPool:
        settings = self.params.pool
        if settings.backend == "local" or (self.residence and not (self.residence.uses_ray or settings.address)):
            return LocalPool(sites, retries=settings.retries, threads=settings.threads)
        self.join_ray()
        if settings.address:
            self.ledger.remember(Fact.RAY_CLUSTER, [settings.address])
        return RayPool(sites, settings, mark_of(self.workspace.id), self._node_cache())

    def _closed_at_the_end(self, pool: ClientPool) -> ClientPool:
        return self._resources.enter_context(closing(pool))

    def join_ray(self) -> None:
        """Join the Ray cluster, or start one, until the run ends."""
        self._resources.enter_context(ray_runtime(self.params.pool.address, self.workspace.spill))

    @cached_property
    def federation(self) -> Federation:
        """The federation of all stored records. Narrow it with `within`."""
        server = server_site(self.sites.shards, FeatureCache(self.workspace.features))
        return Federation.open(self.pool, of_file(server.path, "site", lambda: server))

    @property
    def audit_cache(self) -> Path:
        """The shadow models' folder. It is named after the stored data, so that those of any other stand out."""
        return self.workspace.audits / self.data_digest[:16]

    def resumption(self, params: Params, scope: Scope) -> Resumption:
        """Where a training of those records with these params goes on from. Its folder is named like `audit_cache`."""
        trained = {section: value for section, value in as_values(params).items() if section not in AT_ONCE}
        left_out = sorted(map(repr, scope.absent | scope.forget))
        key = digest_of([trained, left_out, params.pool.threads, code_version()])
        return Resumption(self.workspace.resumable / self.audit_cache.name, key)

    def model_of(self, version: Version) -> Model:
        """The version's model, with its forget lock if one is kept."""
        model, lock = Model.load(self.workspace.model_folder(version.token)), self.workspace.lock_file(version.token)
        return replace(model, lock=ForgetLock.load(lock)) if lock.exists() else model

    def reopen_sites(self) -> None:
        """Call after the stored data has changed."""
        had_pool = "pool" in vars(self)
        if had_pool and not self.residence:
            self.pool.close()
        for name in ("sites", "pool", "federation"):
            vars(self).pop(name, None)
        if self.residence:
            _ = had_pool and self.pool  # renews the clients whose rows have changed
            self.residence.let_go_of_old_rows()

    def _node_cache(self) -> NodeCache | None:
        if self.params.pool.cache is None:
            return None
        folder = str(Path(self.params.pool.cache, self.workspace.id))
        return NodeCache(folder, lambda token, host: self.ledger.put_cache_node(CacheNode(token, host, folder)))
