"""One forget client's turn: a few steps, each with a batch of forgotten records and one of retained records."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from math import ceil, inf

import torch
from torch import Tensor

from ....domain.errors import RunFailed
from ....domain.keyed import keyed_int
from ....domain.sites import OperationKind
from ...core.forget_lock import ForgetLock
from ...core.streams import first_drawn
from ...core.task import LearningTask, Records
from ...federation.local_sgd import gradient
from ...federation.operations import is_like, operation
from ...federation.scope import Part
from ...federation.site import Site
from ..gradient_steps import Losses, task_losses
from .optimiser import Memory, Optimiser
from .retained_set import Retained


@dataclass(frozen=True)
class Step:
    task: LearningTask
    forget: Records
    retain: Records
    """The retained batch, which is empty for a method that uses no retained set."""
    seed: int = 0
    lock: ForgetLock | None = None
    loss_cap: float = inf

    def ascent(self, weights: Tensor, losses: Losses = task_losses) -> Tensor:
        """The gradient of a loss that is to rise. A record that is past the cap adds nothing to it."""
        return self.forget_gradient(weights, lambda *given: losses(*given).clamp(max=self.loss_cap))

    def forget_gradient(self, weights: Tensor, losses: Losses = task_losses) -> Tensor:
        """The gradient of the forgotten batch's mean loss. If that is contrastive, retained pairs are negatives."""
        count = len(self.forget)
        has_negatives = self.task.couples_records and len(self.retain)
        batch = Records.joined([self.forget, self.retain]) if has_negatives else self.forget
        return gradient(lambda at, *given: losses(self.task, at, *given)[:count].mean(), weights, batch, self.seed)

    def retain_gradient(self, weights: Tensor, losses: Losses = task_losses) -> Tensor:
        return gradient(lambda at, *given: losses(self.task, at, *given).mean(), weights, self.retain, self.seed)

    def moved(self, weights: Tensor, optimiser: Optimiser, direction: Tensor) -> Tensor:
        weights = weights - optimiser.learning_rate * direction
        if not torch.isfinite(weights).all():
            raise RunFailed("The steps diverged, so no model was made. Lower the method's learning_rate.")
        return self.lock.project(weights) if self.lock else weights


class Rule(ABC):
    """All that sets one method apart. It is sent to the forget clients, so it is a dataclass of what it needs."""

    @abstractmethod
    def advance(self, weights: Tensor, steps: Iterable[Step], optimiser: Optimiser, memory: Memory) -> Tensor: ...


class GradientRule(Rule):
    @abstractmethod
    def gradient(self, weights: Tensor, step: Step, memory: Memory) -> Tensor:
        """What the optimiser is to descend."""

    def advance(self, weights: Tensor, steps: Iterable[Step], optimiser: Optimiser, memory: Memory) -> Tensor:
        for step in steps:
            weights = step.moved(weights, optimiser, optimiser.direction(self.gradient(weights, step, memory), memory))
        return weights


@dataclass(frozen=True)
class Batching:
    seed: int
    forget_size: int
    retain_size: int

    def seeds(self, steps: Iterable[int]) -> list[int]:
        return [keyed_int(self.seed, "step", step) for step in steps]

    def forget_batches(self, records: Records, first: int, count: int) -> Iterator[Records]:
        """Passes over the records in batches of even size, from the forget client's `first` batch on."""
        per_pass = ceil(len(records) / self.forget_size)
        for number in range(first, first + count):
            order = first_drawn(records.streams, None, keyed_int(self.seed, "pass", number // per_pass))
            yield records.take(order.tensor_split(per_pass)[number % per_pass])


@operation(OperationKind.UPDATES, lambda turned, asked: is_like(turned[0], asked.weights))
def take_turn(
    site: Site,
    task: LearningTask,
    weights: Tensor,
    memory: Memory,
    lock: ForgetLock | None,
    rule: Rule,
    optimiser: Optimiser,
    batching: Batching,
    retained: Retained | None,
    first: int,
    seeds: Sequence[int],
    loss_cap: float,
) -> tuple[Tensor, Memory]:
    forgotten, memory = site.records(task, Part.FORGET), dict(memory)
    kept = retained.at(site, task) if retained else forgotten.take(torch.arange(0))
    steps = (
        Step(task, batch, kept.take(first_drawn(kept.streams, batching.retain_size, seed)), seed, lock, loss_cap)
        for batch, seed in zip(batching.forget_batches(forgotten, first, len(seeds)), seeds, strict=True)
    )
    return rule.advance(weights, steps, optimiser, memory), memory
