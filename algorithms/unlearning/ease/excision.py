"""Bilateral excision: a cut in each tower, since either one alone still holds its half of a memorised pair."""

from collections.abc import Sequence

import torch
from torch import Tensor

from ...core.task import LearningTask
from ...models.retrieval.columns import TOWERS

WHOLE = "weights"


def branches(task: LearningTask) -> dict[str, slice]:
    """Each tower's part of the weights, in order. A classifier is one branch."""
    found: dict[str, slice] = {}
    for name, place in task.layout.slices.items():
        tower = name.partition(".")[0]
        branch = tower if tower in TOWERS else WHOLE
        found[branch] = slice(found.get(branch, place).start, place.stop)
    return found


def cut_along(bases: Sequence[Tensor], displacement: Tensor) -> Tensor:
    """U·Uᵀ·displacement on each branch. A branch with no directions is left alone."""
    chunks = displacement.split([len(basis) for basis in bases])
    return torch.cat([basis @ (chunk @ basis) for basis, chunk in zip(bases, chunks, strict=True)])
