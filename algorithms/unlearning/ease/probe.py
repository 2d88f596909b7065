"""A probe: a client repeats some local training, and splits each step into its forgotten records' part and the rest."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from ....domain.sites import OperationKind
from ...core.task import LearningTask, Records
from ...federation.local_sgd import LocalTrainingConfig, batches, step_gradient
from ...federation.operations import is_like, operation
from ...federation.scope import Part
from ...federation.site import Site

_LEAVING = "leaving"


@dataclass(frozen=True)
class Probe:
    forget: Tensor
    """A row for each window: the forgotten records' part of the forget client's updates, summed over the window."""
    remainder: Tensor
    """The rest of its updates, summed over all the windows."""
    records: int


@operation(
    OperationKind.UPDATES,
    lambda found, asked: is_like(found.forget, torch.stack(asked.starts)) and is_like(found.remainder, asked.starts[0]),
)
def probe(
    site: Site,
    task: LearningTask,
    starts: Sequence[Tensor],
    windows: Sequence[range],
    schedule: LocalTrainingConfig,
    repeats: int,
) -> Probe:
    """Estimate each window from up to `repeats` of its rounds, all run from its one checkpoint."""
    parts = (Part.FORGET, Part.RETAINED)
    records = Records.joined([site.records(task, part) for part in parts if site.count(part)])
    leaving = torch.arange(len(records)) < site.count(Part.FORGET)
    forget, remainder = [], torch.zeros_like(starts[0])
    for start, window in zip(starts, windows, strict=True):
        rounds = window[:repeats]
        total = sum(split_update(task, start, records, leaving, schedule, index) for index in rounds)
        forgotten, rest = torch.as_tensor(total) * (len(window) / len(rounds))
        forget.append(forgotten)
        remainder += rest
    return Probe(torch.stack(forget), remainder, len(records))


def split_update(
    task: LearningTask,
    weights: Tensor,
    records: Records,
    leaving: Tensor,
    schedule: LocalTrainingConfig,
    round_index: int,
) -> Tensor:
    """Two rows that add up to the round's local update: what the leaving records add to each step, and the rest.

    The batches are those of training, so even a lone record has negatives, and its use as one is counted.
    """
    parts = weights.new_zeros(2, len(weights))
    for batch, seed in batches(records.replacing(**{_LEAVING: leaving}), schedule, round_index):
        whole, kept = step_gradient(task, weights, batch, seed), batch.take(~batch[_LEAVING])
        if len(kept) in (0, len(batch)):
            rest = whole * (len(kept) / len(batch))
        else:
            rest = step_gradient(task, weights, kept, seed) * (len(kept) / len(batch))
        parts -= schedule.learning_rate * torch.stack([whole - rest, rest])
        weights = weights - schedule.learning_rate * whole
    return parts
