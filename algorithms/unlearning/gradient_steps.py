"""What all the methods that take gradient steps on the forgotten records share."""

from collections.abc import Callable

from torch import Tensor

from ..core.task import LearningTask, Records
from ..federation.codec import sendable

Losses = Callable[[LearningTask, Tensor, Records, int], Tensor]
"""(task, weights, batch, the step's seed) to a loss for each record."""


@sendable
def task_losses(task: LearningTask, weights: Tensor, batch: Records, seed: int) -> Tensor:
    return task.losses(weights, batch, seed)


def clipped(gradient: Tensor, longest: float | None) -> Tensor:
    return gradient if longest is None else gradient * (longest / gradient.norm()).clamp(max=1)


def held_out_loss(
    task: LearningTask,
    start: Tensor,
    members: Records,
    others: Records,
    gallery: Records | None,
    seed: int,
    *,
    is_imported: bool,
) -> float:
    """The loss that the members would have, had they been held out like the others.

    It is fixed at the start: ascent raises the held-out loss too, and might never catch up with it.
    """

    def loss(weights: Tensor, records: Records) -> float:
        return task.assess_losses(weights, records, gallery).losses.mean().item()

    # An imported model may well have seen the records, so it cannot show how hard they are.
    if is_imported or not task.starts_pretrained:
        return loss(start, others)
    # A useful untrained model shows how much harder one set of records is than the other.
    untrained = task.initial_weights(seed)
    return loss(start, others) + (loss(untrained, members) - loss(untrained, others))
