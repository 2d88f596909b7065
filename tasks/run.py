"""What the steps of one flow share."""

from collections.abc import Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any

from ..algorithms.federation.federation import Federation
from ..algorithms.federation.pool import ClientPool, LocalPool
from ..algorithms.federation.shards import Shards
from ..algorithms.models.feature_cache import FeatureCache
from ..algorithms.unlearning.registry import prepared_methods
from ..backends.params_file import read_params
from ..backends.ray_pool import RayPool
from ..backends.ray_runtime import ray_runtime
from ..backends.tracking.registry import Registry
from ..backends.workspace import Workspace
from ..domain.errors import InputError
from ..domain.params import Params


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
        self._resources.enter_context(ray_runtime(settings.address))
        return self._resources.enter_context(closing(RayPool(sites, settings)))

    @cached_property
    def federation(self) -> Federation:
        """Of all stored records. Narrow it with `within`."""
        return Federation.open(self.pool, self.shards.server(FeatureCache(self.workspace.features)))

    @property
    def audit_cache(self) -> Path:
        """Named after the stored data, so that shadow models of any other data version stand out."""
        return self.workspace.audits / self.shards.digest[:16]

    def everywhere(self, work: Any, **shared: Any) -> list[Any]:
        """Run the work on the server's shard, then on every client's."""
        federation = self.federation
        return [work(federation.server, **shared), *federation.run(work, federation.pool.names, **shared).values()]

    def forget_shards(self) -> None:
        """Call after the stored files have changed."""
        if "pool" in vars(self):
            self.pool.close()
        for name in ("shards", "pool", "federation"):
            vars(self).pop(name, None)
