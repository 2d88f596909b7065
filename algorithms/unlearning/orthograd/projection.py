"""Take out of a vector all that lies in the span of some rows, however many of them are dependent or zero.

QR would add an arbitrary direction for each dependent row. This works on the rows' k × k Gram matrix, in double
precision, since forming it squares the condition number.
"""

from collections.abc import Sequence

import torch
from torch import Tensor

RANK_TOLERANCE = 1e-5
"""Singular values of the rows at unit length, below this fraction of the largest, are single-precision rounding."""

# The rows go to double precision a chunk at a time: on a CPU, one that fits its cache.
_CPU_CHUNK, _GPU_CHUNK = 2**17, 2**25


class Complement:
    """The projection onto what is orthogonal to every row. The rows come as blocks of columns."""

    def __init__(self, blocks: Sequence[Tensor], *, each_block: bool = False) -> None:
        """`each_block` makes the result orthogonal to the rows within every block."""
        count = len(blocks[0])
        width = max((_CPU_CHUNK if blocks[0].is_cpu else _GPU_CHUNK) // count, 256)
        self._chunks = [
            (place if each_block else 0, chunk) for place, block in enumerate(blocks) for chunk in block.split(width, 1)
        ]
        grams = blocks[0].new_zeros(len(blocks) if each_block else 1, count, count, dtype=torch.float64)
        for group, chunk in self._chunks:
            wide = chunk.double()
            grams[group].addmm_(wide, wide.T)
        # A record that the model fits well has a tiny gradient, and needs protecting no less.
        lengths = grams.diagonal(dim1=1, dim2=2).sqrt()
        scales = torch.where(lengths > 0, 1 / lengths, 0)
        scaling = scales[:, :, None] * scales[:, None]
        self._inverses = torch.linalg.pinv(grams * scaling, rtol=RANK_TOLERANCE**2, hermitian=True) * scaling

    def __call__(self, vector: Tensor) -> Tensor:
        result = vector.to(torch.float64, copy=True)
        pairs = list(zip(self._chunks, result.split([chunk.shape[1] for _, chunk in self._chunks]), strict=True))
        overlaps = self._inverses.new_zeros(self._inverses.shape[:2])
        for (group, chunk), part in pairs:
            overlaps[group].addmv_(chunk.double(), part)
        coefficients = (self._inverses @ overlaps[:, :, None])[:, :, 0]
        for (group, chunk), part in pairs:
            part.addmv_(chunk.double().T, coefficients[group], alpha=-1)
        return result.to(vector.dtype)
