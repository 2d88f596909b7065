"""What one client does in a round: plain SGD on its own records."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from math import ceil

import torch
from torch import Tensor

from ...domain.keyed import keyed_int
from ...domain.params import Params
from ..core.forget_lock import ForgetLock
from ..core.streams import keyed_draws
from ..core.task import LearningTask, Records

Objective = Callable[[Tensor, Records, int], Tensor]
"""(weights, batch, the step's seed) to a scalar, like `LearningTask.objective`."""

_GRADIENT_CHUNK = 4096


@dataclass(frozen=True)
class LocalTrainingConfig:
    seed: int
    learning_rate: float
    local_epochs: int = 1
    batch_size: int = 64
    client_fraction: float = 1.0

    @classmethod
    def of(cls, params: Params, task: LearningTask) -> "LocalTrainingConfig":
        settings = params.federation
        learning_rate = settings.learning_rate or task.default_learning_rate
        return cls(params.seed, learning_rate, settings.local_epochs, settings.batch_size, settings.client_fraction)


def batches(records: Records, schedule: LocalTrainingConfig, round_index: int) -> Iterator[tuple[Records, int]]:
    """A round's batches, each with its seed. Sizes are even, so no epoch ends on a lone record."""
    for epoch in range(schedule.local_epochs if len(records) else 0):
        seed = keyed_int(schedule.seed, "epoch", round_index, epoch)
        order = keyed_draws(records.streams, seed).argsort()
        for index in order.tensor_split(ceil(len(records) / schedule.batch_size)):
            yield records.take(index), keyed_int(seed, "step")


def gradient(objective: Objective, weights: Tensor, batch: Records, seed: int = 0) -> Tensor:
    leaf = weights.detach().requires_grad_()
    with torch.enable_grad():
        return torch.autograd.grad(objective(leaf, batch, seed), leaf)[0]


def full_gradient(task: LearningTask, weights: Tensor, records: Records) -> Tensor:
    """The objective's gradient over all the records, for losses that are a mean of per-record terms."""
    total = torch.zeros_like(weights)
    for index in torch.arange(len(records)).split(_GRADIENT_CHUNK):
        total += gradient(task.objective, weights, records.take(index)) * (len(index) / len(records))
    return total


def train_locally(
    task: LearningTask,
    weights: Tensor,
    records: Records,
    schedule: LocalTrainingConfig,
    round_index: int,
    lock: ForgetLock | None = None,
) -> Tensor:
    for batch, seed in batches(records, schedule, round_index):
        if (direction := task.direct_gradient(weights, batch, seed)) is None:
            direction = gradient(task.objective, weights, batch, seed)
        step = direction.mul_(schedule.learning_rate)
        if lock is not None:
            step += lock.penalty_step(weights)
        weights = torch.sub(weights, step, out=step)
    return weights
