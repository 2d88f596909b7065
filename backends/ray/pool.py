"""The client pool on Ray: long-lived actors, each the host of many clients."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from ...algorithms.core.feature_cache import FeatureCache
from ...algorithms.federation.pool import Assignments, ClientPool, Failure, Job
from ...algorithms.federation.site import Site
from ...domain.errors import RunFailed
from ...domain.params.operation import PoolParams
from ...domain.progress import progress
from .actor import Actor
from .placement import seats_for
from .tensors import send_tensors_raw

_START_SECONDS = 600
_SECONDS_OF_SILENCE = 30
_CLIENTS_PER_CALL = 32
"""An actor holds no more replies than these at once."""


@dataclass(frozen=True)
class NodeCache:
    folder: str
    record: Callable[[str, str], None]
    """Gets each folder's token and host, before anything is cached there."""


class RayPool(ClientPool):
    """Needs `ray_runtime`. The actors start in the background, and stay until `close`.

    A cluster's nodes see no file of the workspace: each actor is sent its clients' shards, and keeps them in memory.
    """

    def __init__(
        self, sites: Sequence[Site], settings: PoolParams, mark: bytes = b"", cache: NodeCache | None = None
    ) -> None:
        import ray

        super().__init__(sites, retries=settings.retries)
        send_tensors_raw()
        self._sites, self._settings, self._mark, self._cache = (
            {site.name: site for site in sites},
            settings,
            mark,
            cache,
        )
        self._placements = seats_for(self.names, settings, [node["Resources"] for node in ray.nodes() if node["Alive"]])
        self._actors = [self._start(index) for index in range(len(self._placements))]
        self._empty = set(range(len(self._placements)))

    def attempt(self, job: Job, assignments: Assignments) -> dict[str, Any]:
        import ray
        from ray.exceptions import RayError

        self._await_actors()
        stored, calls, replies = ray.put((self._mark, job)), {}, {}
        for index, placement in enumerate(self._placements):
            names = [name for name in placement.clients if name in assignments]
            try:
                for first in range(0, len(names), _CLIENTS_PER_CALL):
                    self._fill(index)
                    share = {name: assignments[name] for name in names[first : first + _CLIENTS_PER_CALL]}
                    calls[self._actors[index].attempt.remote(stored, (self._mark, share))] = index, share
            except RayError as error:
                replies |= dict.fromkeys(names, self._replace(index, error))
        return replies | self._gather(calls)

    def renew(self, sites: Sequence[Site]) -> None:
        from ray.exceptions import RayError

        self._sites |= (renewed := {site.name: site for site in sites})
        for index, placement in enumerate(self._placements):
            if index not in self._empty and (names := [name for name in placement.clients if name in renewed]):
                try:
                    self._send(index, names)
                except RayError as error:
                    self._replace(index, error)

    def close(self) -> None:
        import ray

        for actor in self._actors:
            ray.kill(actor)

    def _gather(self, calls: dict[Any, tuple[int, Assignments]]) -> dict[str, Any]:
        """Takes each call's replies as they come, which frees their place in the object store."""
        import ray
        from ray.exceptions import RayError

        replies: dict[str, Any] = {}
        failures: dict[int, Failure] = {}
        while calls:
            ready, _ = ray.wait(list(calls), timeout=_SECONDS_OF_SILENCE)
            if not ready:
                busy = {index for index, _ in calls.values()}
                progress.debug("%d of %d actors are still at work", len(busy), len(self._actors))
                continue
            index, share = calls.pop(ready[0])
            try:
                replies |= ray.get(ready[0])[1]
            except RayError as error:
                if index not in failures:
                    failures[index] = self._replace(index, error)
                replies |= dict.fromkeys(share, failures[index])
        return replies

    def _start(self, index: int) -> Any:
        import ray

        return ray.remote(Actor).options(**self._placements[index].options).remote(self._mark, self._settings.threads)

    def _replace(self, index: int, error: Exception) -> Failure:
        import ray

        ray.kill(self._actors[index])
        self._actors[index] = self._start(index)
        self._empty.add(index)
        return Failure(f"its actor failed ({type(error).__name__})", str(error))

    def _await_actors(self) -> None:
        import ray

        calls = [self._actors[index].__ray_ready__.remote() for index in self._empty]
        if calls and ray.wait(calls, num_returns=len(calls), timeout=_START_SECONDS)[1]:
            raise RunFailed(f"Ray found no room for {len(calls)} actors in {_START_SECONDS} s. Lower pool.actors.")

    def _fill(self, index: int) -> None:
        if index in self._empty:
            self._send(index, self._placements[index].clients)
            self._empty.remove(index)

    def _send(self, index: int, names: Sequence[str]) -> None:
        import ray

        actor, sites = self._actors[index], [self._sites[name] for name in names]
        if self._settings.address is None:
            ray.get(actor.take.remote((self._mark, sites)))
        else:
            if self._cache:
                self._cache.record(*ray.get(actor.claim_cache.remote(self._cache.folder)))
            cache = FeatureCache(Path(self._cache.folder) if self._cache else None)
            # One at a time, so that this process never holds more than one shard.
            for site in sites:
                ray.get(actor.take.remote((self._mark, [replace(site, content=site.path.read_bytes(), cache=cache)])))
