"""A frozen convolution on a map with fewer positions than its kernel, as one matrix product.

On a 2×2 map, five of a 3×3 kernel's nine taps read only padding. A ResNet's last stage has such maps up to 64 px.
"""

from collections.abc import Callable, Iterable
from functools import partial
from math import prod

import torch
from torch import Tensor, nn
from torch.nn.functional import conv2d


def quick_convolutions(frozen: Iterable[nn.Module]) -> dict[nn.Module, Callable[..., Tensor]]:
    """An equal `forward` for each plain convolution among layers whose weights never change."""
    plain = [layer for layer in frozen if type(layer) is nn.Conv2d and layer.padding_mode == "zeros"]
    return {layer: partial(_convolve, layer, {}) for layer in plain}


def _convolve(layer: nn.Conv2d, matrices: dict[torch.Size, Tensor], maps: Tensor) -> Tensor:
    shape = maps.shape[1:]
    if prod(shape[1:]) >= prod(layer.kernel_size):
        return nn.Conv2d.forward(layer, maps)
    if shape not in matrices:
        matrices[shape] = _responses(layer, shape)
    outputs = (maps.flatten(1) @ matrices[shape].flatten(1)).unflatten(1, matrices[shape].shape[1:])
    return outputs if layer.bias is None else outputs + layer.bias[:, None, None]


def _responses(layer: nn.Conv2d, shape: torch.Size) -> Tensor:
    """The layer's output for each map that is 1 in one place."""
    units = torch.eye(prod(shape), device=layer.weight.device).unflatten(1, shape)
    with torch.autocast(units.device.type, enabled=False):
        return conv2d(units, layer.weight, None, layer.stride, layer.padding, layer.dilation, layer.groups)
