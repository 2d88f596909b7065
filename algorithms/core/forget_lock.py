"""The forget lock: directions in weight space that later training must not move along."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import torch
from safetensors.torch import load_file, save_file
from torch import Tensor


@dataclass(frozen=True)
class ForgetLock:
    basis: tuple[Tensor, ...]
    """U's diagonal blocks, one for each tower in order. Each is (the tower's weights, directions), orthonormal."""
    coordinates: tuple[Tensor, ...]
    """The values that Uᵀw is held at, block by block."""
    pull: float
    """2ηα: the fraction of the drift along U that one local step takes back."""

    @classmethod
    def holding(cls, basis: Sequence[Tensor], weights: Tensor, pull: float) -> "ForgetLock":
        """Holds the directions where these weights have them."""
        chunks = weights.split([len(block) for block in basis])
        return cls(tuple(basis), tuple(chunk @ block for chunk, block in zip(chunks, basis, strict=True)), pull)

    @property
    def directions(self) -> int:
        return sum(block.shape[1] for block in self.basis)

    def project(self, weights: Tensor) -> Tensor:
        """The server's step, after each average."""
        return weights - self._drift(weights)

    def penalty_step(self, weights: Tensor) -> Tensor:
        """η times the gradient of α‖Uᵀw − coordinates‖², which a client subtracts along with its own step."""
        return self.pull * self._drift(weights)

    def _drift(self, weights: Tensor) -> Tensor:
        blocks = zip(weights.split([len(block) for block in self.basis]), self.basis, self.coordinates, strict=True)
        return torch.cat([block @ (chunk @ block - held) for chunk, block, held in blocks])

    def save(self, path: Path) -> None:
        """The format version of the model that it belongs to covers it."""
        tensors = {"pull": torch.tensor(self.pull, dtype=torch.float64)}
        for place, (block, held) in enumerate(zip(self.basis, self.coordinates, strict=True)):
            tensors |= {f"basis.{place}": block.contiguous(), f"coordinates.{place}": held}
        save_file(tensors, path)

    @classmethod
    def load(cls, path: Path) -> "ForgetLock":
        tensors = load_file(path)
        places = range(sum(name.startswith("basis.") for name in tensors))
        basis, coordinates = (
            tuple(tensors[f"{name}.{place}"] for place in places) for name in ("basis", "coordinates")
        )
        return cls(basis, coordinates, tensors["pull"].item())
