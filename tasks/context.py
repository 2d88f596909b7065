"""What the steps of one flow share: the run, the `step` decorator and the version of the code."""

import hashlib
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace
from functools import cache, cached_property
from importlib.metadata import version as installed_version
from pathlib import Path
from typing import Any

from prefect import task
from prefect.cache_policies import NO_CACHE

from ..algorithms.core.feature_cache import FeatureCache
from ..algorithms.core.forget_lock import ForgetLock
from ..algorithms.core.model import Model
from ..algorithms.federation.federation import Federation
from ..algorithms.federation.pool import ClientPool, LocalPool
from ..algorithms.federation.resume import Resumption
from ..algorithms.federation.scope import Scope
from ..algorithms.federation.site import client_sites, server_site
from ..algorithms.unlearning.registry import prepared_methods
from ..backends.ledger.ledger import CacheNode, Fact
from ..backends.params_file import read_params
from ..backends.ray.nodes import mark_of
from ..backends.ray.pool import NodeCache, RayPool
from ..backends.ray.runtime import ray_runtime
from ..backends.sites import Sites
from ..backends.tracking.registry import Registry
from ..backends.workspace import Workspace
from ..domain.errors import InputError
from ..domain.keyed import digest_of
from ..domain.params import Params
from ..domain.params.parser import as_values
from ..domain.params.timing import AT_ONCE
from ..domain.versions import Version

# A cached or stored result could hold erased data, or stand in for work that must be done.
step = task(cache_policy=NO_CACHE, persist_result=False)

_CODE_FOLDERS = ("domain", "algorithms", "backends", "service", "tasks", "flows")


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

    def __init__(self, workspace: Workspace, params: Params, resources: ExitStack) -> None:
        self.workspace = workspace
        self.ledger = workspace.ledger
        self.params = params
        self._resources = resources

    @classmethod
    @contextmanager
    def open(cls, folder: str, overrides: Mapping[str, Any] | None = None) -> Iterator["Run"]:
        workspace = Workspace.open(folder)
        params = read_params(workspace.params_file, overrides)
        prepared_methods(params)
        workspace.check_servers(params.servers)
        with workspace.locked(), ExitStack() as resources:
            for version in workspace.ledger.versions()[:1]:
                if (name := version.params["registry"]["name"]) != params.registry.name:
                    raise InputError(f"This workspace's models are registered as {name!r}. Restore registry.name.")
            yield cls(workspace, params, resources)

    @cached_property
    def sites(self) -> Sites:
        """The stored data, as it was when first asked for."""
        return Sites.open(self.workspace)

    @cached_property
    def registry(self) -> Registry:
        return Registry(self.workspace, self.params.registry.name)

    @cached_property
    def pool(self) -> ClientPool:
        settings, sites = self.params.pool, client_sites(self.sites.shards, FeatureCache(self.workspace.features))
        if settings.backend == "local":
            return LocalPool(sites, retries=settings.retries, threads=settings.threads)
        self.join_ray()
        if settings.address:
            self.ledger.remember(Fact.RAY_CLUSTER, [settings.address])
        pool = RayPool(sites, settings, mark_of(self.workspace.id), self._node_cache())
        return self._resources.enter_context(closing(pool))

    def join_ray(self) -> None:
        """Join the Ray cluster, or start one, until the run ends."""
        self._resources.enter_context(ray_runtime(self.params.pool.address, self.workspace.spill))

    @cached_property
    def federation(self) -> Federation:
        """The federation of all stored records. Narrow it with `within`."""
        return Federation.open(self.pool, server_site(self.sites.shards, FeatureCache(self.workspace.features)))

    @property
    def audit_cache(self) -> Path:
        """The shadow models' folder. It is named after the stored data, so that those of any other stand out."""
        return self.workspace.audits / self.sites.digest[:16]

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
        if "pool" in vars(self):
            self.pool.close()
        for name in ("sites", "pool", "federation"):
            vars(self).pop(name, None)

    def _node_cache(self) -> NodeCache | None:
        if self.params.pool.cache is None:
            return None
        folder = str(Path(self.params.pool.cache, self.workspace.id))
        return NodeCache(folder, lambda token, host: self.ledger.put_cache_node(CacheNode(token, host, folder)))
