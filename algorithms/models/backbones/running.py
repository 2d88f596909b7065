"""How a frozen model is run: on which device, in which precision, in which batches."""

import hashlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import TypeVar

import torch

from ....domain.errors import InputError
from ....domain.progress import progress

Item = TypeVar("Item")


@dataclass(frozen=True)
class Hardware:
    device: torch.device
    bfloat16: bool

    @staticmethod
    def named(device: str) -> "Hardware":
        """bfloat16 only where it is native: emulated, it is slower than float32."""
        if device == "cpu":
            return Hardware(torch.device(device), torch.cpu._is_avx512_bf16_supported())
        cards = [f"cuda:{index}" for index in range(torch.cuda.device_count())]
        usable = ["cpu", "cuda", *cards] if cards else ["cpu"]
        if device not in usable:
            raise InputError(f"The device {device!r} is not available here. Choose from: {', '.join(usable)}.")
        return Hardware(torch.device(device), torch.cuda.is_bf16_supported(including_emulation=False))

    def autocast(self) -> torch.autocast:
        return torch.autocast(self.device.type, torch.bfloat16, enabled=self.bfloat16)

    def fingerprint(self, *parts: str) -> str:
        precision = f"{self.device.type} {'bfloat16' if self.bfloat16 else 'float32'}"
        return hashlib.sha256("\0".join((precision, *parts)).encode()).hexdigest()

    def run(
        self,
        forward: Callable[[torch.Tensor], torch.Tensor],
        prepare: Callable[[Item], torch.Tensor],
        items: Sequence[Item],
        size: int | None = None,
    ) -> Iterator[torch.Tensor]:
        """The float32 outputs on the CPU, a batch at a time.

        Every batch is padded to one size. Kernels are chosen by shape and round differently, so an item's output
        would otherwise change when an erasure shortens its batch.
        """
        size = size or (8 if self.device.type == "cpu" else 64)
        for start in range(0, len(items), size):
            progress.debug("Running the backbone: %d of %d", start, len(items))
            inputs = [prepare(item) for item in items[start : start + size]]
            batch = torch.stack(inputs + inputs[-1:] * (size - len(inputs))).to(self.device)
            with torch.no_grad(), self.autocast():
                outputs = forward(batch)
            yield outputs[: len(inputs)].float().cpu()
