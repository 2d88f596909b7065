"""Randomness that nobody can repeat. It comes from the operating system, with no seed to set, store or log."""

import secrets
from math import prod

import numpy as np
import torch
from torch import Tensor

_SUMMED_DRAWS = 4


def noised(weights: Tensor, sigma: float) -> Tensor:
    """Each weight plus N(0, σ²). A sum of draws fills the gaps that one floating-point draw would leave."""
    noise = torch.special.ndtri(_uniform(_SUMMED_DRAWS, len(weights))).sum(dim=0) * (sigma / _SUMMED_DRAWS**0.5)
    return (weights.double() + noise.to(weights.device)).to(weights.dtype)


def secret_positions(size: int, count: int) -> list[int]:
    """Positions drawn uniformly from range(size), with replacement."""
    return [secrets.randbelow(size) for _ in range(count)]


def secret_seed() -> int:
    return secrets.randbits(63)


def _uniform(*shape: int) -> Tensor:
    """Draws strictly between 0 and 1. torch's own generator would keep only 32 bits of a seed."""
    bits = np.frombuffer(secrets.token_bytes(8 * prod(shape)), dtype=np.uint64) >> np.uint64(12)
    return torch.from_numpy((bits + 0.5) / 2**52).view(shape)
