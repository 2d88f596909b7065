"""SGD and Adam on a flat vector. Their state is a plain dict, since it travels from one forget client to the next."""

from dataclasses import dataclass

import torch
from torch import Tensor

from ..gradient_steps import clipped
from .config import OptimiserName

Memory = dict[str, Tensor]
"""What a method carries between steps. Entries are replaced and never changed in place, so a turn can run twice."""

_DECAYS = (0.9, 0.999)
_EPSILON = 1e-8


@dataclass(frozen=True)
class Optimiser:
    name: OptimiserName
    learning_rate: float
    clip: float | None = None

    def direction(self, gradient: Tensor, memory: Memory, key: str = "adam") -> Tensor:
        """The step, before the learning rate. Each key has moments of its own."""
        gradient = clipped(gradient, self.clip)
        if self.name == "sgd":
            return gradient
        count = memory[f"{key}.count"] = memory.get(f"{key}.count", torch.tensor(0)) + 1
        moments = []
        for power, decay in enumerate(_DECAYS, start=1):
            before = memory.get(f"{key}.{power}", torch.zeros_like(gradient))
            moment = memory[f"{key}.{power}"] = before.lerp(gradient**power, 1 - decay)
            moments.append(moment / (1 - decay ** int(count)))
        return moments[0] / (moments[1].sqrt() + _EPSILON)
