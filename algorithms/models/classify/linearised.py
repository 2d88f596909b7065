"""A network's first-order expansion about pretrained weights (F2L2, arXiv 2306.02216), whose loss is quadratic."""

import base64
import warnings
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Annotated

from pydantic import PlainSerializer, PlainValidator
from safetensors.torch import load, save
from torch import Tensor
from torch.func import jvp, vjp

from ....domain.records import JsonRecord
from ...core.layout import Layout
from .heads import Head, SquaredError

# Forward-mode differentiation calls this inside torch when it is first used.
warnings.filterwarnings("ignore", "`torch.jit.script` is deprecated", FutureWarning)

_Packed = Annotated[
    Tensor,
    PlainValidator(lambda text: load(base64.b64decode(text))["weights"]),
    PlainSerializer(lambda weights: base64.b64encode(save({"weights": weights})).decode()),
]


@dataclass(frozen=True)
class Pretrained(JsonRecord):
    """The point of the expansion, which is fitted on the public records and so is part of the model."""

    weights: _Packed
    learning_rate: float
    """A stable SGD step for the expansion about these weights."""


class Linearised(SquaredError):
    """f(x; w) = f(x; p) + J(x)(w − p), where J is the network's Jacobian at the pretrained weights p."""

    def __init__(self, network: Head, pretrained: Pretrained) -> None:
        self.network = network
        self.pretrained = pretrained
        self.shapes = network.shapes
        self.learning_rate = pretrained.learning_rate

    def initial(self, seed: int) -> dict[str, Tensor]:
        return Layout(self.shapes).unflatten(self.pretrained.weights.to(self.dtype))

    def outputs(self, tensors: Mapping[str, Tensor], features: Tensor) -> Tensor:
        anchor = self.initial(0)
        change = {name: tensors[name] - anchor[name] for name in anchor}
        value, tangent = jvp(lambda at: self.network.outputs(at, features), (anchor,), (change,))[:2]
        return value + tangent


def gram_product(network: Head, weights: Tensor, features: Tensor) -> Callable[[Tensor], Tensor]:
    """v ↦ mean JᵀJv, without forming J. The network is run once, however often the product is taken."""
    layout = Layout(network.shapes)
    outputs, pull_back = vjp(lambda at: network.outputs(layout.unflatten(at), features), weights)[:2]
    # u ↦ Jᵀu is linear, so its own pull-back is v ↦ Jv.
    push_forward = vjp(lambda cotangent: pull_back(cotangent)[0], outputs)[1]
    return lambda vector: pull_back(push_forward(vector)[0])[0] / max(len(features), 1)
