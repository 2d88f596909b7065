"""Frozen pretrained models from timm, open_clip and transformers."""

from collections.abc import Sequence
from functools import cache
from typing import TYPE_CHECKING, Protocol

if TYPE_CHECKING:
    import torch


class ImageBackbone(Protocol):
    fingerprint: str
    """Hex digest of the weights, the preprocessing and the precision: the feature cache's namespace."""
    weights_digest: str
    width: int

    def embed(self, images: Sequence[bytes]) -> "torch.Tensor":
        """Pooled features, not normalised: float32 (n, width) on the CPU. No row depends on the other images."""
        ...


@cache
def load_image_backbone(name: str, *, image_size: int | None = None, device: str = "cpu") -> ImageBackbone:
    """Load a hub name, an open_clip `architecture:tag` or a folder, once per process."""
    from .image_encoder import ImageEncoder

    return ImageEncoder.load(name, image_size, device)
