"""The forget lock: directions in weight space that later training must not move along."""

from dataclasses import dataclass
from pathlib import Path

import torch
from safetensors.torch import load_file, save_file
from torch import Tensor


@dataclass(frozen=True)
class ForgetLock:
    basis: Tensor
    """U, with orthonormal columns: (weights, directions)."""
    coordinates: Tensor
    """The value that Uᵀw is held at."""
    pull: float
    """2ηα: the share of the drift along U that one local step takes back."""

    def project(self, weights: Tensor) -> Tensor:
        """The server's step, after each average."""
        return weights - self._drift(weights)

    def penalty_step(self, weights: Tensor) -> Tensor:
        """η times the gradient of α‖Uᵀw − coordinates‖², which a client subtracts along with its own step."""
        return self.pull * self._drift(weights)

    def _drift(self, weights: Tensor) -> Tensor:
        return self.basis @ (weights @ self.basis - self.coordinates)

    def save(self, path: Path) -> None:
        pull = torch.tensor(self.pull, dtype=torch.float64)
        save_file({"basis": self.basis.contiguous(), "coordinates": self.coordinates, "pull": pull}, path)

    @classmethod
    def load(cls, path: Path) -> "ForgetLock":
        tensors = load_file(path)
        return cls(tensors["basis"], tensors["coordinates"], tensors["pull"].item())
