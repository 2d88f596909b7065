"""The round loop: FedAvg (McMahan et al. 2017)."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from math import ceil, isfinite

import torch
from torch import Tensor

from ...domain.errors import RunFailed
from ...domain.keyed import keyed_int
from ...domain.progress import progress
from ...domain.sites import OperationKind
from ..core.forget_lock import ForgetLock
from ..core.model import Model
from ..core.task import LearningTask
from .federation import Federation
from .local_sgd import LocalTrainingConfig, batches, full_gradient, train_locally
from .operations import Asked, is_like, operation
from .scope import Part
from .site import Site


@dataclass(frozen=True)
class Update:
    """A vector that one client computed over `records` of its own: a change of weights, or a gradient."""

    vector: Tensor
    records: int


def update_fits(update: Update, asked: Asked) -> bool:
    return is_like(update.vector, asked.weights) and 0 <= update.records <= sum(asked.counts.values())


@dataclass(frozen=True)
class Round:
    index: int
    start: Tensor
    updates: Mapping[str, Update]
    end: Tensor


Observer = Callable[[Round], None]
Loop = Callable[[Model, int, Sequence[Observer]], Model]
"""Trains a model for so many more rounds."""


def fedavg(
    federation: Federation, model: Model, schedule: LocalTrainingConfig, rounds: int, observers: Sequence[Observer] = ()
) -> Model:
    """Train for `rounds` more rounds on the retained records, under the model's forget lock if it has one."""

    def collect(current: Model) -> dict[str, Update]:
        return collect_updates(federation, current, schedule, sample_clients(federation, schedule, current.rounds))

    trained = run_rounds(model, rounds, collect, model.lock.project if model.lock is not None else None, observers)
    return with_fresh_buffers(federation, trained, schedule) if trained.rounds else trained


def with_fresh_buffers(federation: Federation, model: Model, schedule: LocalTrainingConfig) -> Model:
    """The model with its buffers, such as batch norm's statistics, measured on the retained records alone."""
    if not (model.task.has_buffers and federation.clients()):
        return model
    assert model.task.fixed is not None
    replies = federation.run(_local_buffers, task=model.task, weights=model.weights, schedule=schedule)
    weights = torch.where(model.task.fixed, average(replies.values()), model.weights)
    return model.with_weights(model.lock.project(weights) if model.lock else weights)


def fedavg_loop(federation: Federation, schedule: LocalTrainingConfig) -> Loop:
    return lambda model, rounds, observers: fedavg(federation, model, schedule, rounds, observers)


def run_rounds(
    model: Model,
    rounds: int,
    collect: Callable[[Model], Mapping[str, Update]],
    project: Callable[[Tensor], Tensor] | None = None,
    observers: Sequence[Observer] = (),
) -> Model:
    """Each round adds the mean of the clients' updates to the weights, and projects the result."""
    last = model.rounds + rounds
    for index in range(model.rounds, last):
        progress.debug("Round %d of %d", index + 1, last)
        updates = collect(model)
        weights = model.weights + average(updates.values())
        if project is not None:
            weights = project(weights)
        for observe in observers:
            observe(Round(index, model.weights, updates, weights))
        model = replace(model, weights=weights, rounds=index + 1)
        # Or two rounds' updates would be in memory at once.
        del updates
    return model


def sample_clients(federation: Federation, schedule: LocalTrainingConfig, round_index: int) -> list[str]:
    """The clients with the lowest keyed draws, so that one client's leaving changes at most one other's turn."""
    names = federation.clients()
    if schedule.client_fraction == 1:
        return names
    names.sort(key=lambda name: keyed_int(schedule.seed, "turn", round_index, federation.pool.streams[name]))
    return names[: max(1, ceil(round(schedule.client_fraction * len(names), 9)))]


def collect_updates(
    federation: Federation,
    model: Model,
    schedule: LocalTrainingConfig,
    clients: Iterable[str],
    part: Part = Part.RETAINED,
) -> dict[str, Update]:
    """Each client's change of weights after local training from the model, on the batches of round `model.rounds`."""
    updates = federation.run(
        _local_update,
        clients,
        task=model.task,
        weights=model.weights,
        lock=model.lock,
        schedule=schedule,
        round_index=model.rounds,
        part=part,
    )
    return finite_updates(updates, model.rounds, schedule.learning_rate)


def finite_updates(updates: dict[str, Update], round_index: int, learning_rate: float) -> dict[str, Update]:
    for name, update in updates.items():
        # Both ends carry any NaN, and finding them is ten times as fast as testing each value.
        if not all(map(isfinite, update.vector.aminmax())):
            raise RunFailed(
                f"Training diverged on client {name!r} in round {round_index + 1}, so no model was made. "
                f"Lower the learning rate (now {learning_rate:g})."
            )
    return updates


def collect_gradients(
    federation: Federation, model: Model, clients: Iterable[str] | None = None, part: Part = Part.RETAINED
) -> dict[str, Update]:
    """Each client's gradient of the objective, over all its records."""
    return federation.run(_local_gradient, clients, task=model.task, weights=model.weights, part=part)


def average(updates: Iterable[Update]) -> Tensor:
    """The mean of the updates, weighted by records and summed in the order given."""
    updates = list(updates)
    total = sum(update.records for update in updates)
    if total == 0:
        raise RunFailed("No client has records to train on.")
    mean = torch.zeros_like(updates[0].vector)
    for update in updates:
        mean.add_(update.vector, alpha=update.records / total)
    return mean


@operation(OperationKind.UPDATES, update_fits)
def _local_update(
    site: Site,
    task: LearningTask,
    weights: Tensor,
    lock: ForgetLock | None,
    schedule: LocalTrainingConfig,
    round_index: int,
    part: Part,
) -> Update:
    records = site.records(task, part)
    trained = train_locally(task, weights, records, schedule, round_index, lock)
    return Update(trained - weights, len(records))


@operation(OperationKind.UPDATES, update_fits)
def _local_gradient(site: Site, task: LearningTask, weights: Tensor, part: Part) -> Update:
    records = site.records(task, part)
    return Update(full_gradient(task, weights, records), len(records))


@operation(OperationKind.UPDATES, update_fits)
def _local_buffers(site: Site, task: LearningTask, weights: Tensor, schedule: LocalTrainingConfig) -> Update:
    records = site.records(task)
    return Update(task.measured_buffers(weights, batches(records, replace(schedule, local_epochs=1), 0)), len(records))
