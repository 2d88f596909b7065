"""For each kind of layer: every record's gradient of its trained tensors, from its input and its output's gradient.

A rule is given the shape to return, (records, *the tensor's). Records are in order along the input's first axis.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

Shape = tuple[int, ...]
Arguments = Mapping[str, Any]
Rule = Callable[[Shape, Tensor, Tensor, Arguments], Tensor]
"""(the shape, the layer's input, its output's gradient, its other arguments)."""


@dataclass(frozen=True)
class Layer:
    arguments: tuple[str, ...]
    """Their names, in order. The data is `input`."""
    rules: Mapping[str, Rule]
    accepts: Callable[[Arguments], bool] = lambda arguments: True


_WINDOW_DEFAULTS = (("stride", 1), ("padding", 0), ("dilation", 1))


@dataclass(frozen=True)
class _Window:
    """How a convolution slides. Each is (rows, columns)."""

    kernel: tuple[int, ...]
    stride: tuple[int, ...]
    padding: tuple[int, ...]
    dilation: tuple[int, ...]

    def patches(self, maps: Tensor) -> Tensor:
        """What each tap reads at each output position: (records, channels, *positions, *taps)."""
        rows, columns = self.padding
        patches = functional.pad(maps, (columns, columns, rows, rows)) if rows or columns else maps
        for axis in range(2):
            patches = patches.unfold(2 + axis, self.dilation[axis] * (self.kernel[axis] - 1) + 1, self.stride[axis])
        return patches[..., :: self.dilation[0], :: self.dilation[1]]

    def spread(self, backprops: Tensor, size: torch.Size) -> Tensor:
        """Each output position's value, put where each tap read its input: (records, channels, *taps, *size)."""
        (height, width), (rows, columns) = size, self.padding
        canvas = backprops.new_zeros(*backprops.shape[:2], *self.kernel, height + 2 * rows, width + 2 * columns)
        *outer, tap_row, tap_column, row, _ = canvas.stride()
        taps = (tap_row + self.dilation[0] * row, tap_column + self.dilation[1])
        strides = (*outer, *taps, self.stride[0] * row, self.stride[1])
        canvas.as_strided((*canvas.shape[:4], *backprops.shape[2:]), strides).copy_(backprops[:, :, None, None])
        return canvas[..., rows : rows + height, columns : columns + width]


def _product(left: Tensor, right: Tensor) -> Tensor:
    """On CUDA, torch sends a batch of outer products to Triton, which needs a C compiler."""
    return left * right if left.shape[-1] == 1 else left @ right


def _linear(shape: Shape, inputs: Tensor, backprops: Tensor, _: Arguments) -> Tensor:
    count, outputs, width = shape
    return _product(backprops.reshape(count, -1, outputs).mT, inputs.reshape(count, -1, width))


def _right_factor(shape: Shape, inputs: Tensor, backprops: Tensor, arguments: Arguments) -> Tensor:
    return _linear(shape, backprops, inputs, arguments)


def _convolution(shape: Shape, inputs: Tensor, backprops: Tensor, arguments: Arguments) -> Tensor:
    count, outputs, width, *kernel = shape
    window = _Window(tuple(kernel), *(_pair(arguments.get(name, default)) for name, default in _WINDOW_DEFAULTS))
    groups = inputs.shape[1] // width
    if groups > 1 or len(inputs) > count:
        parts = (
            part.unflatten(1, (groups, -1)).unflatten(0, (count, -1)) for part in (backprops, window.patches(inputs))
        )
        return torch.einsum("nrgohw,nrgihwpq->ngoipq", *parts).flatten(1, 2)
    # One side is copied once for each tap, and it should be the narrow one. For LoRA's A, that is the output.
    if kernel != [1, 1] and outputs * (inputs[0, 0].numel() + width) < width * backprops[0, 0].numel():
        product = _product(window.spread(backprops, inputs.shape[2:]).flatten(1, 3).flatten(2), inputs.flatten(2).mT)
        return product.unflatten(1, (outputs, *kernel)).permute(0, 1, 4, 2, 3)
    columns = window.patches(inputs).permute(0, 1, 4, 5, 2, 3).flatten(1, 3).flatten(2)
    return _product(backprops.flatten(2), columns.mT).reshape(shape)


def _pair(value: int | tuple[int, ...]) -> tuple[int, ...]:
    return (value, value) if isinstance(value, int) else (*value, *value)[:2]


def _trailing_bias(shape: Shape, _: Tensor, backprops: Tensor, __: Arguments) -> Tensor:
    return backprops.reshape(shape[0], -1, *shape[1:]).sum(dim=1)


def _channel_bias(shape: Shape, _: Tensor, backprops: Tensor, __: Arguments) -> Tensor:
    return backprops.reshape(shape[0], len(backprops) // shape[0], shape[1], -1).sum(dim=(1, 3))


def _norm(function: Callable[..., Tensor], arguments: tuple[str, ...], bias: Rule) -> Layer:
    def scale(shape: Shape, inputs: Tensor, backprops: Tensor, given: Arguments) -> Tensor:
        return bias(shape, inputs, backprops * function(inputs, **{**given, "weight": None, "bias": None}), given)

    # In training mode, batch norm mixes the records.
    return Layer(("input", *arguments), {"weight": scale, "bias": bias}, lambda given: not given.get("training"))


_PRODUCT = Layer(("input", "other"), {"other": _right_factor}, lambda given: given["other"].dim() == 2)

LAYERS: dict[Callable[..., Any], Layer] = {
    functional.linear: Layer(
        ("input", "weight", "bias"),
        {"weight": _linear, "bias": _trailing_bias},
        lambda given: given["weight"].dim() == 2,
    ),
    functional.conv2d: Layer(
        ("input", "weight", "bias", "stride", "padding", "dilation", "groups"),
        {"weight": _convolution, "bias": _channel_bias},
        lambda given: given["input"].dim() == 4 and not isinstance(given.get("padding"), str),
    ),
    functional.layer_norm: _norm(functional.layer_norm, ("normalized_shape", "weight", "bias", "eps"), _trailing_bias),
    functional.group_norm: _norm(functional.group_norm, ("num_groups", "weight", "bias", "eps"), _channel_bias),
    functional.batch_norm: _norm(
        functional.batch_norm,
        ("running_mean", "running_var", "weight", "bias", "training", "momentum", "eps"),
        _channel_bias,
    ),
    torch.matmul: _PRODUCT,
    Tensor.matmul: _PRODUCT,
    torch.addmm: Layer(("base", "input", "other"), {"other": _right_factor}, lambda given: len(given) == 3),
}
