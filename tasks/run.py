"""What the steps of one flow share."""

from collections.abc import Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any

from ..algorithms.federation.federation import Federation
from ..algorithms.federation.pool import ClientPool, LocalPool
from ..algorithms.federation.resuming import Resumption
from ..algorithms.federation.scope import Scope
from ..algorithms.federation.shards import Shards
from ..algorithms.federation.site import Site
from ..algorithms.models.feature_cache import FeatureCache
from ..algorithms.unlearning.registry import prepared_methods
from ..backends.ledger.ledger import CacheNode, Fact
from ..backends.params_file import read_params
from ..backends.ray_nodes import mark_of
from ..backends.ray_pool import NodeCache, RayPool
from ..backends.ray_runtime import ray_runtime
from ..backends.tracking.registry import Registry
from ..backends.workspace import Workspace
from ..domain.errors import InputError
from ..domain.keyed import digest_of
from ..domain.params import Params
from ..domain.params.parsing import as_values
from ..domain.params.timing import AT_ONCE
from .code_version import code_version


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
