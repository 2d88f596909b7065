"""XᵀX of whole numbers. Every sum is exact in a double, so a GPU gives the same result as a CPU."""

import numpy as np
import torch

from ...core.devices import compute_device
from . import packed

_ROWS_WORTH_A_GPU = 1000


class Products:
    """A running sum."""

    def __init__(self, width: int, rows: int) -> None:
        self._packed, self._full = np.zeros(packed.packed_size(width)), None
        if rows >= _ROWS_WORTH_A_GPU and compute_device() != "cpu":
            self._full = torch.zeros(width, width, dtype=torch.float64, device=compute_device())

    def add(self, rows: np.ndarray) -> None:
        if self._full is None:
            self._packed = packed.add_products(self._packed, rows)
        else:
            uploaded = torch.from_numpy(rows).to(self._full.device)
            self._full.addmm_(uploaded.T, uploaded)

    def packed(self) -> np.ndarray:
        return self._packed if self._full is None else packed.from_full(self._full.cpu().numpy())
