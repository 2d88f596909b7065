"""The gradient of each record's loss, for any task."""

from .routes import batched_gradients, looped_gradients, per_sample_gradients

__all__ = ["batched_gradients", "looped_gradients", "per_sample_gradients"]
