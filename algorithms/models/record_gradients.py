"""The released name of `per_sample_gradients`."""

from .per_sample_gradients import batched_gradients, looped_gradients
from .per_sample_gradients import per_sample_gradients as record_gradients

__all__ = ["batched_gradients", "looped_gradients", "record_gradients"]
