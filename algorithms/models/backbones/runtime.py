"""How a frozen model is run: on which device, in which precision, in which batches."""

import hashlib
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import TypeVar

import torch

from ....domain.errors import InputError
from ....domain.progress import progress

Item = TypeVar("Item")
Loaded = TypeVar("Loaded")


@dataclass(frozen=True)
class Hardware:
    device: torch.device
    bfloat16: bool

    @staticmethod
    def named(device: str) -> "Hardware":
        """bfloat16 only where it is native: emulated, it is slower than float32."""
        if device == "cpu":
            return Hardware(torch.device(device), torch.cpu._is_avx512_bf16_supported())
        gpus = [f"cuda:{index}" for index in range(torch.cuda.device_count())]
        usable = ["cpu", "cuda", *gpus] if gpus else ["cpu"]
        if device not in usable:
            raise InputError(f"The device {device!r} is not available here. Choose from: {', '.join(usable)}.")
        return Hardware(torch.device(device), torch.cuda.is_bf16_supported(including_emulation=False))

    @property
    def is_gpu(self) -> bool:
        return self.device.type == "cuda"

    def upload(self, batch: torch.Tensor) -> torch.Tensor:
        """The copy is made from pinned memory, so that the CPU goes on while a GPU copies."""
        return self._pinned(batch).to(self.device, non_blocking=True)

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
        size = size or (64 if self.is_gpu else 8)
        starts = range(0, len(items), size)

        def load(start: int) -> torch.Tensor:
            inputs = [prepare(item) for item in items[start : start + size]]
            return self._pinned(torch.stack(inputs + inputs[-1:] * (size - len(inputs))))

        # On a CPU, loading ahead would only take a core from another client.
        for start, batch in zip(starts, (prefetched if self.is_gpu else map)(load, starts), strict=True):
            progress.debug("Running the backbone: %d of %d", start, len(items))
            with torch.no_grad(), self.autocast():
                outputs = forward(self.upload(batch))
            yield outputs[: len(items) - start].float().cpu()

    def _pinned(self, batch: torch.Tensor) -> torch.Tensor:
        return batch.pin_memory() if self.is_gpu else batch


def prefetched(load: Callable[[Item], Loaded], items: Sequence[Item]) -> Iterator[Loaded]:
    """As `map`, but a thread loads the next item while the caller works on this one."""
    with ThreadPoolExecutor(1) as loader:
        waiting = [loader.submit(load, item) for item in items[:1]]
        for place in range(1, len(items) + 1):
            waiting += [loader.submit(load, item) for item in items[place : place + 1]]
            yield waiting.pop(0).result()
