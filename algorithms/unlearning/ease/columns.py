"""What the forgotten and the retained records added to the weights, as the columns of G_f and G_r.

Training is divided into a few windows of rounds, and a column sums a window: single updates are mostly batch noise.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial, reduce
from math import ceil, sqrt

import torch
from torch import Tensor

from ....domain.errors import RunFailed
from ...federation.scope import Part
from ..history import History
from ..method import Erasure
from .probe import Probe, probe

Column = Callable[[slice], Tensor]
"""Gives a stretch of its vector, for which it reads only that stretch of the stored updates."""

MAX_RETAIN_COLUMNS = 512
"""Beyond this many, neighbouring columns are summed, since a Gram matrix costs the square of their number."""
_PROBED_AT_ONCE, _SAMPLED_UPDATES = 32, 64


@dataclass(frozen=True)
class Columns:
    forget: Sequence[Tensor]
    """One column for each window. Their sum is what the forgotten records added."""
    retain: Sequence[Column]


def collect_columns(erasure: Erasure, window_count: int, probe_rounds: int) -> Columns:
    """The columns: a departing client's from its stored updates, and any other forget client's from a probe."""
    federation, history = erasure.federation, History()
    windows = split_rounds(min(erasure.model.rounds, erasure.params.federation.rounds), window_count)
    staying, forget_clients = federation.clients(), federation.forget_clients()
    stored = {client: history.rounds(erasure.state_store, client) for client in {*staying, *forget_clients}}
    records = federation.count() + sum(federation.counts[client][Part.FORGET] for client in forget_clients)
    records_a_round = records * max(erasure.schedule.client_fraction, 1 / len(stored))

    def added(client: str, window: range, stretch: slice = slice(None)) -> Tensor:
        total = torch.zeros_like(erasure.model.weights[stretch])
        for index in (index for index in stored[client] if index in window):
            update = history.update(erasure.state_store, client, index)
            total.add_(update.vector[stretch], alpha=update.records / records_a_round)
        return total

    departing_clients = [client for client in forget_clients if client not in staying and stored[client]]
    forget = [
        sum((added(client, window) for client in departing_clients), torch.zeros_like(erasure.model.weights))
        for window in windows
    ]
    others = [client for client in staying if client not in forget_clients and stored[client]]
    retain: list[Column] = [partial(added, client, window) for client in others for window in windows]

    for reply in _probes(
        erasure, [client for client in forget_clients if client not in departing_clients], windows, probe_rounds
    ):
        fraction = reply.records / records
        for column, part in zip(forget, reply.forget, strict=True):
            column.add_(part, alpha=fraction)
        # One column stands for all the windows, and is scaled to their joint energy.
        retain.append((reply.remainder * (fraction / sqrt(len(windows)))).__getitem__)
    return Columns(forget, _at_most(MAX_RETAIN_COLUMNS, retain))


def single_updates(erasure: Erasure, columns: Columns) -> Iterator[Tensor]:
    """An even sample of the remaining clients' stored updates, or the retain columns if none is left."""
    history, store = History(), erasure.state_store
    stored = [(client, index) for client in erasure.federation.clients() for index in history.rounds(store, client)]
    if not stored:
        return (column(slice(None)) for column in columns.retain)
    return (history.update(store, *entry).vector for entry in stored[:: ceil(len(stored) / _SAMPLED_UPDATES)])


def split_rounds(rounds: int, count: int) -> list[range]:
    count = min(count, rounds)
    return [range(rounds * place // count, rounds * (place + 1) // count) for place in range(count)]


def checkpoints_at(erasure: Erasure, rounds: Sequence[int], last: int) -> list[Tensor]:
    """Replayed checkpoints, bent to end at the present model, since earlier erasures may have deleted updates."""
    replayed, end = {}, erasure.model.weights
    for index, end in History().checkpoints(erasure.state_store):
        replayed |= {wanted: end for wanted in rounds if wanted >= index}
    # Training moves fastest at first: roughly as the square root of the round.
    return [replayed[index] + sqrt(index / last) * (erasure.model.weights - end) for index in rounds]


def _probes(erasure: Erasure, forget_clients: Sequence[str], windows: Sequence[range], repeats: int) -> Iterator[Probe]:
    """The probes' replies, a few clients at a time, since a reply has a vector for each window."""
    if not forget_clients:
        return
    starts = checkpoints_at(erasure, [window[len(window) // 2] for window in windows], windows[-1].stop)
    shared = {"task": erasure.model.task, "schedule": erasure.schedule, "repeats": repeats}
    for first in range(0, len(forget_clients), _PROBED_AT_ONCE):
        asked = forget_clients[first : first + _PROBED_AT_ONCE]
        for reply in erasure.federation.run(probe, asked, starts=starts, windows=windows, **shared).values():
            if not (reply.forget.isfinite().all() and reply.remainder.isfinite().all()):
                raise RunFailed("A forget client's probe diverged, so ease made no model. Use another method.")
            yield reply


def _at_most(limit: int, columns: Sequence[Column]) -> Sequence[Column]:
    size = ceil(len(columns) / limit) or 1
    return [partial(_summed, columns[start : start + size]) for start in range(0, len(columns), size)]


def _summed(columns: Sequence[Column], stretch: slice) -> Tensor:
    return reduce(torch.add, (column(stretch) for column in columns))
