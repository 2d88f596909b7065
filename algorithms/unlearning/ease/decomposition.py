"""Subspace decomposition: the directions of the forgotten updates that the retained updates do not share.

Everything follows from the columns' Gram matrix, so nothing of size weights × weights is ever built.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from ...core.devices import compute_device
from .columns import Columns

_BLOCK_BYTES = 2**27
_RANK_CUTOFF = 1e-10
"""Eigenvalues below this fraction of the largest are float32's rounding."""


@dataclass(frozen=True)
class Subspace:
    basis: Tensor
    """U, with orthonormal columns, on one branch's weights."""
    cosines: Tensor
    """The cosine of each leading forget direction with the retain subspace, largest first."""


def decompose(columns: Columns, branches: Sequence[slice], energy: float, max_cosine: float) -> list[Subspace]:
    """For each branch, the leading forget directions whose cosine with the retain subspace is at most `max_cosine`."""
    count = len(columns.forget)
    grams = [gram_matrix(columns, branch) for branch in branches]
    subspaces = []
    for branch, gram in zip(branches, grams, strict=True):
        forget, retain = leading(gram[:count, :count], energy), leading(gram[count:, count:], energy)
        # A thin SVD would drop the most exclusive directions whenever there are more of them than retained ones.
        rotation, found, _ = torch.linalg.svd(forget.T @ gram[:count, count:] @ retain, full_matrices=True)
        cosines = torch.cat([found, found.new_zeros(forget.shape[1] - len(found))]).clamp(0, 1)
        vectors = torch.stack([vector[branch] for vector in columns.forget], dim=1)
        basis = vectors.double() @ (forget @ rotation[:, cosines <= max_cosine])
        subspaces.append(Subspace(basis.to(vectors.dtype), cosines))
    return subspaces


def leading(gram: Tensor, energy: float) -> Tensor:
    """C such that G·C is the fewest left singular vectors of G that hold this fraction of its energy."""
    values, vectors = torch.linalg.eigh(gram)
    values, vectors = values.flip(0), vectors.flip(1)
    keep = (values.cumsum(0) - values < energy * values.sum()) & (values > _RANK_CUTOFF * values[:1])
    return vectors[:, keep] / values[keep].sqrt()


def gram_matrix(columns: Columns, branch: slice) -> Tensor:
    """GᵀG on one branch, forget columns first, in float64. G is read once, a block of its rows at a time."""
    every = [*(vector.__getitem__ for vector in columns.forget), *columns.retain]
    start, stop, _ = branch.indices(len(columns.forget[0]))
    size, device = max(1, _BLOCK_BYTES // (8 * len(every))), compute_device()
    gram = torch.zeros(len(every), len(every), dtype=torch.float64, device=device)
    space = gram.new_empty(len(every), min(size, stop - start))
    for first in range(start, stop, size):
        stretch = slice(first, min(first + size, stop))
        block = space[:, : stretch.stop - first]
        for row, column in zip(block, every, strict=True):
            row.copy_(column(stretch))
        gram.addmm_(block, block.T)
    return gram.cpu()
