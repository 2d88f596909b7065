"""Two routes to the same gradients: one batched pass where that is sound, and a plain loop.

They come as a (records, size) block for each tensor of the task's layout. Side by side the blocks make the
(records, weights) matrix, but joining them would copy it.
"""

from collections.abc import Hashable

import torch
from torch import Tensor

from ...core.task import LearningTask, Records
from .hooks import GradientHook

_TOLERANCE = 0.05
"""Wide enough for bfloat16. Records that are mixed up give an error near 1."""

_sound: set[Hashable] = set()
_unsound: set[str] = set()


def per_sample_gradients(task: LearningTask, weights: Tensor, batch: Records, seed: int = 0) -> list[Tensor]:
    """Row i is the gradient of record i's entry in `task.separate_losses`. The rows' mean is the batch's gradient."""
    found = batched_gradients(task, weights, batch, seed) if len(batch) and task.digest not in _unsound else None
    return looped_gradients(task, weights, batch, seed) if found is None else found


@torch.enable_grad()
def looped_gradients(task: LearningTask, weights: Tensor, batch: Records, seed: int = 0) -> list[Tensor]:
    leaf, rows = weights.detach().requires_grad_(), weights.new_zeros(len(batch), len(weights))
    together = task.separate_losses(leaf, batch, seed) if task.couples_records and len(batch) else None
    for index, row in enumerate(rows):
        loss = task.losses(leaf, batch.take(torch.tensor([index])), seed)[0] if together is None else together[index]
        row.copy_(torch.autograd.grad(loss, leaf, retain_graph=together is not None)[0])
    return list(rows.split(task.layout.sizes, dim=1))


@torch.enable_grad()
def batched_gradients(task: LearningTask, weights: Tensor, batch: Records, seed: int = 0) -> list[Tensor] | None:
    """One forward and one backward pass. None if the model uses its weights in a way that this cannot follow."""
    hook = GradientHook(task.layout, weights, len(batch))
    with hook:
        total = task.separate_losses(hook.leaf, batch, seed).sum()
    escaped = torch.autograd.grad(total, (hook.leaf, hook.anchor), allow_unused=True)[0]
    blocks, key = hook.take_gradients(), (task.digest, len(batch), tuple(hook.signature))
    if escaped is None and (key in _sound or not all(block.isfinite().all() for block in blocks)):
        return blocks
    if escaped is not None or not _agrees(task, weights, batch, seed, blocks):
        _unsound.add(task.digest)
        return None
    if any(block.any() for block in blocks):
        _sound.add(key)
    return blocks


def _agrees(task: LearningTask, weights: Tensor, batch: Records, seed: int, blocks: list[Tensor]) -> bool:
    """Shapes cannot show that a layer's first axis is the records, in order. A random sum of their losses can.

    This costs one more pass, the first time that a process meets a model with a batch of such a shape.
    """
    factors = torch.randn(len(batch), generator=torch.Generator().manual_seed(0)).to(weights)
    leaf = weights.detach().requires_grad_()
    losses = task.separate_losses(leaf, batch, seed)
    expected = torch.autograd.grad(losses, leaf, factors.to(losses))[0]
    floor, pairs = 1e-4 * expected.norm(), zip(blocks, expected.split(task.layout.sizes), strict=True)
    return all((factors @ block - part).norm() <= _TOLERANCE * part.norm() + floor for block, part in pairs)
