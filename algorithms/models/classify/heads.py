"""The trainable part of a classifier. Its input ends in a constant 1, so a first layer needs no bias of its own."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from itertools import pairwise
from math import sqrt

import torch
from torch import Tensor
from torch.nn.functional import linear

from ....domain.keyed import keyed_int
from ....domain.params.model import ModelParams


class Head(ABC):
    dtype = torch.float32
    learning_rate: float
    shapes: Mapping[str, tuple[int, ...]]

    @abstractmethod
    def outputs(self, tensors: Mapping[str, Tensor], features: Tensor) -> Tensor: ...

    def initial(self, seed: int) -> dict[str, Tensor]:
        return {name: torch.zeros(shape, dtype=self.dtype) for name, shape in self.shapes.items()}

    def losses(self, outputs: Tensor, labels: Tensor) -> Tensor:
        """Cross-entropy. For a label that the model does not know (-1), against equal odds on every class."""
        log_odds = outputs.log_softmax(dim=1)
        return -torch.where(labels >= 0, log_odds.gather(1, labels.clamp(min=0)[:, None])[:, 0], log_odds.mean(dim=1))

    def scores(self, outputs: Tensor) -> Tensor:
        return outputs.softmax(dim=1)


class Softmax(Head):
    learning_rate = 1.0

    def __init__(self, features: int, classes: int) -> None:
        self.shapes = {"weight": (classes, features)}

    def outputs(self, tensors: Mapping[str, Tensor], features: Tensor) -> Tensor:
        return linear(features, tensors["weight"])


class Ridge(Softmax):
    """Squared error against 0/1 targets, in double precision so that exact removal can be checked tightly."""

    dtype = torch.float64
    learning_rate = 0.5

    def losses(self, outputs: Tensor, labels: Tensor) -> Tensor:
        targets = labels[:, None] == torch.arange(outputs.shape[1], device=labels.device)
        return (outputs - targets.to(outputs.dtype)).square().sum(dim=1) / 2

    def scores(self, outputs: Tensor) -> Tensor:
        return outputs


class Mlp(Head):
    learning_rate = 0.1

    def __init__(self, features: int, classes: int, hidden: Sequence[int]) -> None:
        self.layers = len(hidden) + 1
        shapes: dict[str, tuple[int, ...]] = {}
        for layer, (inputs, outputs) in enumerate(pairwise([features, *hidden, classes])):
            shapes[f"{layer}.weight"] = (outputs, inputs)
            if layer:
                shapes[f"{layer}.bias"] = (outputs,)
        self.shapes = shapes

    def initial(self, seed: int) -> dict[str, Tensor]:
        tensors = super().initial(seed)
        for layer in range(self.layers):
            weight = tensors[f"{layer}.weight"]
            # The features have about unit length as a whole; later layers' inputs have about unit entries.
            spread = 1 / sqrt(weight.shape[1] if layer else 2)
            weight.normal_(0, spread, generator=torch.Generator().manual_seed(keyed_int(seed, "mlp", layer)))
        return tensors

    def outputs(self, tensors: Mapping[str, Tensor], features: Tensor) -> Tensor:
        hidden = linear(features, tensors["0.weight"])
        for layer in range(1, self.layers):
            hidden = linear(hidden.relu(), tensors[f"{layer}.weight"], tensors[f"{layer}.bias"])
        return hidden


def make_head(settings: ModelParams, features: int, classes: int) -> Head:
    if settings.head == "mlp":
        return Mlp(features, classes, settings.hidden)
    return {"ridge": Ridge, "softmax": Softmax}[settings.head](features, classes)
