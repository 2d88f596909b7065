"""Take out of a vector all that lies in the span of some rows, however many of them are dependent or zero.

QR would add an arbitrary direction for each dependent row. This works on the rows' k × k Gram matrix, in double
precision, since forming it squares the condition number.
"""

from collections.abc import Iterable, Iterator

import torch
from torch import Tensor

RANK_TOLERANCE = 1e-5
"""Singular values of the rows at unit length, below this share of the largest, are single-precision rounding."""

_CHUNK_ENTRIES = {"cpu": 2**17}
_CHUNK_ENTRIES_ELSEWHERE = 2**25


class Complement:
    """The projection onto what is orthogonal to every row, within each of the given parts of the columns."""

    def __init__(self, rows: Tensor, parts: Iterable[slice] = (slice(None),)) -> None:
        self._rows, self._parts = rows, list(parts)
        grams = rows.new_zeros(len(self._parts), len(rows), len(rows), dtype=torch.float64)
        for gram, part in zip(grams, self._parts, strict=True):
            for chunk in self._chunks(part):
                gram.addmm_(chunk, chunk.T)
        # A record that the model fits well has a tiny gradient, and needs protecting no less.
        lengths = grams.diagonal(dim1=1, dim2=2).sqrt()
        scales = torch.where(lengths > 0, 1 / lengths, 0)
        scaling = scales[:, :, None] * scales[:, None]
        self._inverses = torch.linalg.pinv(grams * scaling, rtol=RANK_TOLERANCE**2, hermitian=True) * scaling

    def __call__(self, vector: Tensor) -> Tensor:
        result = vector.to(torch.float64, copy=True)
        for inverse, part in zip(self._inverses, self._parts, strict=True):
            pieces = result[part].split(self._width)
            overlaps = sum(chunk @ piece for chunk, piece in zip(self._chunks(part), pieces, strict=True))
            coefficients = inverse @ overlaps
            for chunk, piece in zip(self._chunks(part), pieces, strict=True):
                piece -= coefficients @ chunk
        return result.to(vector.dtype)

    @property
    def _width(self) -> int:
        return max(_CHUNK_ENTRIES.get(self._rows.device.type, _CHUNK_ENTRIES_ELSEWHERE) // len(self._rows), 256)

    def _chunks(self, part: slice) -> Iterator[Tensor]:
        """A few columns at a time, so that the rows are never held in double precision."""
        return (chunk.double() for chunk in self._rows[:, part].split(self._width, dim=1))
