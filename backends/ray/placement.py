"""Share the clients out among Ray actors, and fit those to the cluster."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from math import ceil
from typing import Any

from ...domain.errors import InputError
from ...domain.params.operation import PoolParams

MOST_ACTORS = 8
_ALL_OTHERS = "*"
_LEAST_SHARE = 0.001

Resources = Mapping[str, float]


@dataclass(frozen=True)
class ActorPlacement:
    """One actor."""

    clients: Sequence[str]
    options: Mapping[str, Any]
    """What it asks of Ray."""


def seats_for(clients: Sequence[str], settings: PoolParams, nodes: Sequence[Resources]) -> list[ActorPlacement]:
    seats = []
    groups = _by_label(clients, settings.nodes)
    for label, names in groups.items():
        suitable = [node for node in nodes if label is None or label in node]
        if not suitable:
            raise InputError(f"No live Ray node has the resource {label!r}, which pool.nodes names. Start one with it.")
        # A node with several labels is shared among them.
        shares = [1 / max(1, len(node.keys() & groups.keys())) for node in suitable]
        cpus, node_gpus = (
            [node.get(kind, 0) * share for node, share in zip(suitable, shares, strict=True)] for kind in ("CPU", "GPU")
        )
        count, gpus = _fit(settings, len(names), cpus, node_gpus, f"the nodes with {label!r}" if label else "Ray")
        options = {"num_cpus": settings.cpus, "num_gpus": gpus, "resources": {label: _LEAST_SHARE} if label else {}}
        seats += [ActorPlacement(names[first::count], options) for first in range(count)]
    return seats


def _by_label(clients: Sequence[str], labels: Mapping[str, str]) -> dict[str | None, list[str]]:
    # A misspelt name must not send a client's rows to just any node.
    if labels and _ALL_OTHERS not in labels and (unplaced := [name for name in clients if name not in labels]):
        raise InputError(f'pool.nodes gives no node for the client {unplaced[0]!r}. Add it, or "*" for all others.')
    groups: dict[str | None, list[str]] = {}
    for name in clients:
        groups.setdefault(labels.get(name, labels.get(_ALL_OTHERS)), []).append(name)
    return groups


def _fit(
    settings: PoolParams, clients: int, cpus: list[float], node_gpus: list[float], where: str
) -> tuple[int, float]:
    """How many actors, and the GPUs of each."""
    wants_gpus = any(node_gpus) if settings.gpus is None else settings.gpus > 0
    rooms = [
        int(min(cores / settings.cpus, gpus / settings.gpus if settings.gpus else cores / settings.cpus) + 1e-9)
        for cores, gpus in zip(cpus, node_gpus, strict=True)
    ]
    usable = [(room, gpus) for room, gpus in zip(rooms, node_gpus, strict=True) if room and (gpus or not wants_gpus)]
    room = sum(room for room, _ in usable)
    count = max(1, min(settings.actors or min(room, MOST_ACTORS), clients))
    if count > room:
        raise InputError(
            f"{count} actors with pool.cpus={settings.cpus:g} and pool.gpus={settings.gpus or 0:g} do not fit in the "
            f"{sum(cpus):g} CPUs and {sum(node_gpus):g} GPUs of {where}. Lower pool.actors or the fractions."
        )
    if settings.gpus is not None or not wants_gpus:
        return count, settings.gpus or 0
    # The largest share at which they fit even if Ray fills each node's CPUs first.
    return count, min(int(1000 * min(gpus, 1) / ceil(min(room, count) / max(gpus, 1))) for room, gpus in usable) / 1000
