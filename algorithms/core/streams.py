"""Vectorised keyed draws: a record's value depends on the seed and on that record alone."""

import numpy as np
import torch
from torch import Tensor


def keyed_draws(streams: Tensor, seed: int) -> Tensor:
    """A uniform integer in [0, 2^63) for each stream, by SplitMix64's finaliser."""
    mixed = streams.cpu().numpy().astype(np.uint64) ^ np.uint64(seed)
    for shift, multiplier in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        mixed = (mixed ^ (mixed >> np.uint64(shift))) * np.uint64(multiplier)
    mixed ^= mixed >> np.uint64(31)
    return torch.from_numpy((mixed >> np.uint64(1)).astype(np.int64))


def first_drawn(streams: Tensor, count: int | None, seed: int) -> Tensor:
    """The places of a random sample, in its order. None takes all."""
    return keyed_draws(streams, seed).argsort()[:count]
