"""What one client does in a round: SGD or AdamW on its own records."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from math import ceil, cos, pi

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
_ADAMW_RATE = 1e-3
_LAST_FRACTION = 0.05


@dataclass(frozen=True)
class LocalTrainingConfig:
    seed: int
    learning_rate: float
    local_epochs: int = 1
    batch_size: int = 64
    client_fraction: float = 1.0
    adamw_ratio: float | None = None
    """AdamW's rate as a multiple of `learning_rate`, which stays an SGD step for the methods that take their own."""
    weight_decay: float = 0.0
    cosine_rounds: int | None = None

    @classmethod
    def of(cls, params: Params, task: LearningTask) -> "LocalTrainingConfig":
        settings, rate, ratio = params.federation, params.federation.learning_rate or task.default_learning_rate, None
        if settings.optimizer == "adamw":
            rate, ratio = (
                task.default_learning_rate,
                (settings.learning_rate or _ADAMW_RATE) / task.default_learning_rate,
            )
        batching = settings.local_epochs, settings.batch_size, settings.client_fraction
        cosine_rounds = settings.rounds if settings.lr_schedule == "cosine" else None
        return cls(params.seed, rate, *batching, ratio, settings.weight_decay, cosine_rounds)

    @property
    def optimizer_rate(self) -> float:
        return self.learning_rate if self.adamw_ratio is None else self.learning_rate * self.adamw_ratio

    def rate_in(self, round_index: int) -> float:
        """Rounds after the planned ones, such as a repair's, keep the last rate."""
        if self.cosine_rounds is None:
            return self.optimizer_rate
        done = min(round_index / max(self.cosine_rounds - 1, 1), 1)
        return self.optimizer_rate * (_LAST_FRACTION + (1 - _LAST_FRACTION) * (1 + cos(pi * done)) / 2)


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


def step_gradient(task: LearningTask, weights: Tensor, batch: Records, seed: int) -> Tensor:
    direct = task.direct_gradient(weights, batch, seed)
    return gradient(task.objective, weights, batch, seed) if direct is None else direct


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
    rate, start = schedule.rate_in(round_index), weights
    step_from = (
        _sgd(rate, schedule.weight_decay)
        if schedule.adamw_ratio is None
        else _adamw(weights, rate, schedule.weight_decay)
    )
    for batch, seed in batches(records, schedule, round_index):
        step = step_from(weights, step_gradient(task, weights, batch, seed))
        if lock is not None:
            step += lock.penalty_step(weights)
        weights = torch.sub(weights, step, out=step)
        if task.fixed is not None and schedule.weight_decay:
            weights = torch.where(task.fixed, start, weights)
    return weights


def _sgd(rate: float, decay: float) -> Callable[[Tensor, Tensor], Tensor]:
    return lambda weights, direction: (direction.add_(weights, alpha=decay) if decay else direction).mul_(rate)


def _adamw(like: Tensor, rate: float, decay: float) -> Callable[[Tensor, Tensor], Tensor]:
    """Its moments last for one round, so nothing but the weights carries a record's influence to the next."""
    moved = torch.nn.Parameter(torch.empty_like(like))
    optimizer = torch.optim.AdamW([moved], rate, weight_decay=decay)

    def step_from(weights: Tensor, direction: Tensor) -> Tensor:
        moved.data.copy_(weights)
        moved.grad = direction
        optimizer.step()
        return weights - moved.data

    return step_from
