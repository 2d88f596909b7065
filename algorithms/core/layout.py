"""Named tensors inside one flat vector."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from math import prod
from typing import Annotated

import torch
from pydantic import BeforeValidator, PlainSerializer
from torch import Tensor

Shapes = Annotated[
    Mapping[str, tuple[int, ...]], BeforeValidator(dict), PlainSerializer(lambda shapes: list(shapes.items()))
]
"""Shapes by name. They are stored as a list of pairs, because the flat weights follow their order."""


@dataclass(frozen=True)
class Layout:
    shapes: Mapping[str, tuple[int, ...]]

    @cached_property
    def sizes(self) -> list[int]:
        return [prod(shape) for shape in self.shapes.values()]

    @property
    def size(self) -> int:
        return sum(self.sizes)

    @cached_property
    def slices(self) -> dict[str, slice]:
        slices, start = {}, 0
        for name, size in zip(self.shapes, self.sizes, strict=True):
            slices[name] = slice(start, start + size)
            start += size
        return slices

    def unflatten(self, weights: Tensor) -> dict[str, Tensor]:
        """The named tensors as views, so that gradients reach the flat vector."""
        chunks = weights.split(self.sizes)
        return {name: chunk.view(shape) for (name, shape), chunk in zip(self.shapes.items(), chunks, strict=True)}

    def flatten(self, tensors: Mapping[str, Tensor]) -> Tensor:
        return torch.cat([tensors[name].reshape(-1) for name in self.shapes])
