"""Projection with the forget lock: the cut directions stay where the cut put them, through all later training."""

from collections.abc import Sequence

import torch
from torch import Tensor

from ...core.forget_lock import ForgetLock

_NEW_ENOUGH = 1e-2
"""A direction with less than this of its length outside the earlier locks counts as locked already."""


def outside(lock: ForgetLock | None, bases: Sequence[Tensor]) -> list[Tensor]:
    """Orthonormal bases of what the lock leaves free of these, so that a new cut undoes no earlier one."""
    if lock is None:
        return list(bases)
    free = []
    for held, basis in zip(lock.basis, bases, strict=True):
        old, new = held.double(), basis.double()
        for _ in range(2):  # The stored basis is orthonormal only to float32, so one pass leaves a residue.
            new = new - old @ (old.T @ new)
        vectors, lengths, _ = torch.linalg.svd(new, full_matrices=False)
        free.append(vectors[:, lengths > _NEW_ENOUGH].to(basis.dtype))
    return free


def extended(lock: ForgetLock | None, bases: Sequence[Tensor], weights: Tensor, pull: float) -> ForgetLock:
    """The earlier lock and the new directions, held at these weights, which must obey the earlier lock."""
    if lock is not None:
        bases = [torch.cat(pair, dim=1) for pair in zip(lock.basis, bases, strict=True)]
    return ForgetLock.holding(bases, weights, pull)
