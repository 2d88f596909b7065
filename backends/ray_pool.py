"""The client pool on Ray: long-lived actors, each the host of many clients."""

from collections.abc import Sequence
from math import ceil
from typing import Any

from ..algorithms.federation.pool import Assignments, ClientPool, Failure, Host, Job
from ..algorithms.federation.site import Site
from ..domain.errors import InputError, RunFailed
from ..domain.params.operation import PoolParams
from ..domain.progress import progress

_MOST_ACTORS = 8
_START_SECONDS = 600
_SECONDS_OF_SILENCE = 30


class RayPool(ClientPool):
    """Needs `ray_runtime`. The actors start in the background, and stay until `close`."""

    def __init__(self, sites: Sequence[Site], settings: PoolParams) -> None:
        import ray

        super().__init__(sites, retries=settings.retries)
        count, gpus = _fit(settings, len(sites), ray.cluster_resources())
        self._threads = settings.threads
        self._actor_type: Any = ray.remote(Host).options(num_cpus=settings.cpus, num_gpus=gpus)
        self._groups = [sites[first::count] for first in range(count)]
        self._actors = [self._actor_type.remote(group, self._threads) for group in self._groups]
        self._starting = True

    def attempt(self, job: Job, assignments: Assignments) -> dict[str, Any]:
        import ray
        from ray.exceptions import RayError

        self._await_actors()
        shares = [
            {one.name: assignments[one.name] for one in group if one.name in assignments} for group in self._groups
        ]
        stored = ray.put(job)
        calls = {
            index: self._actors[index].attempt.remote(stored, share) for index, share in enumerate(shares) if share
        }
        while busy := ray.wait(list(calls.values()), num_returns=len(calls), timeout=_SECONDS_OF_SILENCE)[1]:
            progress.debug("%d of %d actors are still at work", len(busy), len(calls))
        replies: dict[str, Any] = {}
        for index, call in calls.items():
            try:
                replies |= ray.get(call)
            except RayError as error:
                replies |= dict.fromkeys(
                    shares[index], Failure(f"its actor failed ({type(error).__name__})", str(error))
                )
                ray.kill(self._actors[index])
                self._actors[index] = self._actor_type.remote(self._groups[index], self._threads)
                self._starting = True
        return replies

    def close(self) -> None:
        import ray

        for actor in self._actors:
            ray.kill(actor)

    def _await_actors(self) -> None:
        import ray

        if self._starting:
            calls = [actor.__ray_ready__.remote() for actor in self._actors]
            if ray.wait(calls, num_returns=len(calls), timeout=_START_SECONDS)[1]:
                raise RunFailed(f"Ray found no room for {len(calls)} actors in {_START_SECONDS} s. Lower pool.actors.")
            self._starting = False


def _fit(settings: PoolParams, clients: int, resources: dict[str, float]) -> tuple[int, float]:
    """How many actors, and the GPUs of each."""
    cpus, cards = resources.get("CPU", 0), resources.get("GPU", 0)
    room = int(min(cpus / settings.cpus, cards / settings.gpus if settings.gpus else cpus / settings.cpus) + 1e-9)
    count = max(1, min(settings.actors or min(room, _MOST_ACTORS), clients))
    if count > room:
        raise InputError(
            f"{count} actors with pool.cpus={settings.cpus:g} and pool.gpus={settings.gpus or 0:g} do not fit in Ray's "
            f"{cpus:g} CPUs and {cards:g} GPUs. Lower pool.actors or the shares."
        )
    if settings.gpus is not None:
        return count, settings.gpus
    return count, int(1000 / ceil(count / cards)) / 1000 if cards else 0
