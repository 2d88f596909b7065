"""Carry a first layer's weights over to a refitted preprocessor, so that the remaining records' outputs stay."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from .preprocessor import Preprocessor


@dataclass(frozen=True)
class Rescaling:
    """An old feature is `ratio · new + shift`, and 0 where the value is missing."""

    ratios: Tensor
    """One for each feature. It is 0 for a flag or a category that was blanked out, so that its weights go too."""
    shifts: Tensor
    """One for each number."""
    flags: dict[int, int]
    """The place of each flag among the features, by the position of its number."""
    indicator: float

    @classmethod
    def between(cls, old: Preprocessor, new: Preprocessor, present: np.ndarray) -> "Rescaling":
        """`present` says how many remaining records have each number."""
        before, after = np.array(old.gains), np.array(new.gains)
        ratios = np.divide(before, after, out=np.zeros_like(before), where=after != 0)
        shifts = np.where(present > 0, (np.array(new.means) - old.means) * before, 0)
        kept = [value is not None for values in (new.flagged, *new.vocabularies) for value in values]
        flags = {number: place for place, number in enumerate(new.flagged, len(before)) if number is not None}
        return cls(
            torch.from_numpy(np.concatenate([ratios, kept, [1]])), torch.from_numpy(shifts), flags, new.indicator
        )

    def __call__(self, weight: Tensor) -> Tensor:
        """`weight` has a row for each unit and a column for each feature, the last being the constant."""
        carried, shifted = weight.double() * self.ratios, weight[:, : len(self.shifts)].double() * self.shifts
        carried[:, -1] += shifted.sum(dim=1)
        carried[:, list(self.flags.values())] -= shifted[:, list(self.flags)] / self.indicator
        return carried.to(weight.dtype)
