"""The trainable part of a classifier. Its input ends in a constant 1, so a first layer needs no bias of its own."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from itertools import pairwise
from math import ceil, prod, sqrt

import torch
from torch import Tensor
from torch.nn.functional import conv2d, linear

from ....domain.keyed import keyed_int
from ....domain.params.model import ModelParams
from .pixels import channels_of
from .rescaling import Rescaling

Activation = Callable[[Tensor], Tensor]


class Head(ABC):
    dtype = torch.float32
    learning_rate: float
    shapes: Mapping[str, tuple[int, ...]]
    has_embedding = False
    """Whether trained layers come before the output layer."""
    is_signed = False
    """Whether that embedding can be negative."""

    @abstractmethod
    def outputs(self, tensors: Mapping[str, Tensor], features: Tensor) -> Tensor: ...

    def training_outputs(self, tensors: Mapping[str, Tensor], features: Tensor, seed: int) -> Tensor:
        """The outputs in a step of training, where dropout and batch norm are at work."""
        return self.outputs(tensors, features)

    def embedded(self, tensors: Mapping[str, Tensor], features: Tensor) -> tuple[Tensor, Tensor]:
        """The output layer's input, and the outputs."""
        return features, self.outputs(tensors, features)

    def initial(self, seed: int) -> dict[str, Tensor]:
        return {name: torch.zeros(shape, dtype=self.dtype) for name, shape in self.shapes.items()}

    def rescaled(self, tensors: Mapping[str, Tensor], rescaling: Rescaling) -> dict[str, Tensor]:
        """The tensors for refitted features. The first of them is the layer that reads the features."""
        first = next(iter(self.shapes))
        return {**tensors, first: rescaling(tensors[first])}

    def losses(self, outputs: Tensor, labels: Tensor) -> Tensor:
        """Cross-entropy. For a label that the model does not know (-1), against equal odds on every class."""
        log_odds = outputs.log_softmax(dim=1)
        return -torch.where(labels >= 0, log_odds.gather(1, labels.clamp(min=0)[:, None])[:, 0], log_odds.mean(dim=1))

    def logits(self, outputs: Tensor) -> Tensor:
        """What the answer and the scores are read from, where that is not the outputs themselves."""
        return outputs

    def scores(self, outputs: Tensor) -> Tensor:
        return outputs.softmax(dim=1)


class Softmax(Head):
    learning_rate = 1.0

    def __init__(self, features: int, classes: int) -> None:
        self.shapes = {"weight": (classes, features)}

    def outputs(self, tensors: Mapping[str, Tensor], features: Tensor) -> Tensor:
        return linear(features, tensors["weight"])


class SquaredError(Head):
    """Squared error against 0/1 targets, in double precision so that exact removal can be checked tightly."""

    dtype = torch.float64

    def losses(self, outputs: Tensor, labels: Tensor) -> Tensor:
        return squared_error(outputs, labels)

    def scores(self, outputs: Tensor) -> Tensor:
        return outputs


class Ridge(SquaredError, Softmax):
    learning_rate = 0.5


class Mlp(Head):
    learning_rate = 0.1

    def __init__(self, features: int, classes: int, hidden: Sequence[int], activation: Activation) -> None:
        self.activation = activation
        self.layers = len(hidden) + 1
        self.has_embedding = bool(hidden)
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
        return self.embedded(tensors, features)[1]

    def embedded(self, tensors: Mapping[str, Tensor], features: Tensor) -> tuple[Tensor, Tensor]:
        inputs, hidden = features, linear(features, tensors["0.weight"])
        for layer in range(1, self.layers):
            inputs = self.activation(hidden)
            hidden = linear(inputs, tensors[f"{layer}.weight"], tensors[f"{layer}.bias"])
        return inputs, hidden


class Cnn(Head):
    """Strided 3×3 convolutions, then dense layers. Without pooling or batch norm it is as smooth as its activation."""

    learning_rate = 0.05
    has_embedding = True

    def __init__(self, settings: ModelParams, classes: int, activation: Activation) -> None:
        assert settings.image_size is not None
        self.activation = activation
        self.image = (channels_of(settings), settings.image_size, settings.image_size)
        flat = settings.filters[-1] * ceil(settings.image_size / 2 ** len(settings.filters)) ** 2
        kernels = [(outputs, inputs, 3, 3) for inputs, outputs in pairwise([self.image[0], *settings.filters])]
        self.layers = kernels + [(outputs, inputs) for inputs, outputs in pairwise([flat, *settings.hidden, classes])]
        shapes: dict[str, tuple[int, ...]] = {}
        for layer, shape in enumerate(self.layers):
            shapes |= {f"{layer}.weight": shape, f"{layer}.bias": shape[:1]}
        self.shapes = shapes

    def initial(self, seed: int) -> dict[str, Tensor]:
        tensors = super().initial(seed)
        for layer, shape in enumerate(self.layers):
            generator = torch.Generator().manual_seed(keyed_int(seed, "cnn", layer))
            tensors[f"{layer}.weight"].normal_(0, sqrt(2 / prod(shape[1:])), generator=generator)
        return tensors

    def outputs(self, tensors: Mapping[str, Tensor], features: Tensor) -> Tensor:
        return self.embedded(tensors, features)[1]

    def rescaled(self, tensors: Mapping[str, Tensor], rescaling: Rescaling) -> dict[str, Tensor]:
        """All pixels share one gain. A kernel cannot take up a shift of each pixel's own, so outputs move a little."""
        return {**tensors, "0.weight": tensors["0.weight"] * rescaling.ratios[0].item()}

    def embedded(self, tensors: Mapping[str, Tensor], features: Tensor) -> tuple[Tensor, Tensor]:
        # From about unit length to about unit entries.
        inputs = hidden = features[:, :-1].unflatten(1, self.image) * sqrt(prod(self.image))
        for layer, shape in enumerate(self.layers):
            inputs = self.activation(hidden) if layer else hidden
            weight, bias = tensors[f"{layer}.weight"], tensors[f"{layer}.bias"]
            is_dense = len(shape) == 2
            hidden = linear(inputs.flatten(1), weight, bias) if is_dense else conv2d(inputs, weight, bias, 2, 1)
        return inputs.flatten(1), hidden


def squared_error(outputs: Tensor, labels: Tensor) -> Tensor:
    targets = labels[:, None] == torch.arange(outputs.shape[1], device=labels.device)
    return (outputs - targets.to(outputs.dtype)).square().sum(dim=1) / 2


def smelu(values: Tensor) -> Tensor:
    """ReLU with a parabola from −1 to 1 (Shamir et al. 2020). Its derivative is from 0 to 1, and ½-Lipschitz."""
    return torch.where(values < 1, (values + 1).relu().square() / 4, values)


def make_head(settings: ModelParams, features: int, classes: int) -> Head:
    activation = {"relu": torch.relu, "smelu": smelu}[settings.activation]
    if settings.head == "mlp":
        return Mlp(features, classes, settings.hidden, activation)
    if settings.head == "cnn":
        return Cnn(settings, classes, activation)
    return {"ridge": Ridge, "softmax": Softmax}[settings.head](features, classes)
