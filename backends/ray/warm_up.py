"""Have Ray's workers load torch while the command is still loading its own libraries. Actors then take them over."""

import gc
from importlib import import_module

from ...domain.params.operation import PoolParams
from .placement import MOST_ACTORS


def warm_up(settings: PoolParams) -> None:
    """Needs `ray_runtime`, and does not wait."""
    import ray

    resources = ray.available_resources()
    # An actor that asks for a GPU or a named node would not get these workers.
    if not settings.nodes and "GPU" not in resources:
        room = int(resources.get("CPU", 0) / settings.cpus)
        for _ in range(min(settings.actors or MOST_ACTORS, room)):
            ray.remote(_load).options(num_cpus=settings.cpus, max_retries=0).remote()


def _load() -> None:
    gc.disable()
    import_module("rescind.algorithms.training")
    gc.freeze()
    gc.enable()
