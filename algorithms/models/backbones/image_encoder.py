"""A frozen image model as a feature extractor."""

from collections.abc import Sequence

import torch
from PIL import Image

from ....domain.errors import InputError
from .images import decode_image
from .pretrained import Pretrained, load_pretrained
from .runtime import Hardware
from .sources import loading, locate


class ImageEncoder:
    def __init__(self, pretrained: Pretrained, hardware: Hardware, width: int) -> None:
        self.fingerprint = hardware.fingerprint(pretrained.digest)
        self.weights_digest = pretrained.weights_digest
        self.width = width
        self._pretrained = pretrained
        self._hardware = hardware
        pretrained.model.to(hardware.device)

    @staticmethod
    def load(name: str, image_size: int | None, device: str) -> "ImageEncoder":
        hardware = Hardware.named(device)
        pretrained = load_pretrained(locate(name), image_size)
        with loading(name), torch.no_grad():
            wide, tall = (pretrained.preprocess(Image.new("RGB", size)) for size in ((48, 32), (32, 48)))
            features = pretrained.encode_image(wide[None])
        if wide.shape != tall.shape or features.ndim != 2:
            raise InputError(
                f"The backbone {name!r} does not turn images of one size into one vector each. "
                "Choose an image classifier or a CLIP-style model."
            )
        return ImageEncoder(pretrained, hardware, features.shape[1])

    def embed(self, images: Sequence[bytes]) -> torch.Tensor:
        batches = self._hardware.run(
            self._pretrained.encode_image, lambda data: self._pretrained.preprocess(decode_image(data)), images
        )
        return torch.cat([torch.empty(0, self.width), *batches])
