"""What the steps of one flow share: the run, the `step` decorator and the version of the code."""

import hashlib
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager
from functools import cache, cached_property
from importlib.metadata import version as installed_version
from pathlib import Path
from typing import Any

from prefect import task
from prefect.cache_policies import NO_CACHE

from ..algorithms.core.feature_cache import FeatureCache
from ..algorithms.federation.federation import Federation
from ..algorithms.federation.pool import ClientPool, LocalPool
from ..algorithms.federation.resume import Resumption
from ..algorithms.federation.scope import Scope
from ..algorithms.federation.shards import Shards
from ..algorithms.federation.site import Site
from ..algorithms.unlearning.registry import prepared_methods
from ..backends.ledger.ledger import CacheNode, Fact
from ..backends.params_file import read_params
from ..backends.ray.nodes import mark_of
from ..backends.ray.pool import NodeCache, RayPool
from ..backends.ray.runtime import ray_runtime
from ..backends.tracking.registry import Registry
from ..backends.workspace import Workspace
from ..domain.errors import InputError
from ..domain.keyed import digest_of
from ..domain.params import Params
from ..domain.params.parser import as_values
from ..domain.params.timing import AT_ONCE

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
    def shards(self) -> Shards:
        """As they were when first asked for."""
        return Shards.open(self.workspace.shards)

    @cached_property
    def registry(self) -> Registry:
        return Registry(self.workspace, self.params.registry.name)

    @cached_property
    def pool(self) -> ClientPool:
        settings, sites = self.params.pool, self.shards.sites(FeatureCache(self.workspace.features))
        if settings.backend == "local":
            return LocalPool(sites, retries=settings.retries, threads=settings.threads)
        self.join_ray()
        if settings.address:
            self.ledger.remember(Fact.RAY_CLUSTER, [settings.address])
        pool = RayPool(sites, settings, mark_of(self.workspace.id), self._node_cache())
        return self._resources.enter_context(closing(pool))

    def join_ray(self) -> None:
        """Or start it, until the run ends."""
        self._resources.enter_context(ray_runtime(self.params.pool.address, self.workspace.spill))

    @cached_property
    def federation(self) -> Federation:
        """Of all stored records. Narrow it with `within`."""
        return Federation.open(self.pool, self.shards.server(FeatureCache(self.workspace.features)))

    @property
    def audit_cache(self) -> Path:
        """Named after the stored data, so that shadow models of any other data version stand out."""
        return self.workspace.audits / self.shards.digest[:16]

    def resumption(self, params: Params, scope: Scope) -> Resumption:
        """For a training of those records with these params. Its folder is named like `audit_cache`."""
        trained = {section: value for section, value in as_values(params).items() if section not in AT_ONCE}
        left_out = sorted(map(repr, scope.absent | scope.forget))
        key = digest_of([trained, left_out, params.pool.threads, code_version()])
        return Resumption(self.workspace.resumable / self.audit_cache.name, key)

    def everywhere(self, work: Any, **shared: Any) -> list[Any]:
        """Run the work on the server's stored shard, then on every client's. It runs here, where the files are."""
        return [work(site, **shared) for site in self._stored_sites]

    def forget_shards(self) -> None:
        """Call after the stored files have changed."""
        if "pool" in vars(self):
            self.pool.close()
        for name in ("shards", "pool", "federation", "_stored_sites"):
            vars(self).pop(name, None)

    @cached_property
    def _stored_sites(self) -> list[Site]:
        cache = FeatureCache(self.workspace.features)
        return [self.shards.server(cache), *self.shards.sites(cache)]

    def _node_cache(self) -> NodeCache | None:
        if self.params.pool.cache is None:
            return None
        folder = str(Path(self.params.pool.cache, self.workspace.id))
        return NodeCache(folder, lambda token, host: self.ledger.put_cache_node(CacheNode(token, host, folder)))
