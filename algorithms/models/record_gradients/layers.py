"""For each kind of layer: every record's gradient of its trained tensors, from its input and its output's gradient.

A rule adds into `out`, which is (records, *the tensor's shape). Records are in order along the input's first axis.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

Arguments = Mapping[str, Any]
Rule = Callable[[Tensor, Tensor, Tensor, Arguments], None]
"""(out, the layer's input, its output's gradient, its other arguments)."""


@dataclass(frozen=True)
class Layer:
    arguments: tuple[str, ...]
    """Their names, in order. The data is `input`."""
    rules: Mapping[str, Rule]
    accepts: Callable[[Arguments], bool] = lambda arguments: True


def _add_product(out: Tensor, left: Tensor, right: Tensor) -> None:
    if left.device == out.device:
        out.baddbmm_(left, right)
    else:
        out += torch.bmm(left, right).to(out.device)


def _linear(out: Tensor, inputs: Tensor, slopes: Tensor, _: Arguments) -> None:
    count, outputs, width = out.shape
    _add_product(out, slopes.reshape(count, -1, outputs).mT, inputs.reshape(count, -1, width))


def _right_factor(out: Tensor, inputs: Tensor, slopes: Tensor, arguments: Arguments) -> None:
    _linear(out.mT, inputs, slopes, arguments)


def _convolution(out: Tensor, inputs: Tensor, slopes: Tensor, arguments: Arguments) -> None:
    count, _, group_width, *kernel = out.shape
    stride, padding, dilation = (
        _pair(arguments.get(name, default)) for name, default in (("stride", 1), ("padding", 0), ("dilation", 1))
    )
    patches = functional.pad(inputs, (padding[1],) * 2 + (padding[0],) * 2) if any(padding) else inputs
    for axis in range(2):
        patches = patches.unfold(2 + axis, dilation[axis] * (kernel[axis] - 1) + 1, stride[axis])
    patches = patches[..., :: dilation[0], :: dilation[1]]
    groups = inputs.shape[1] // group_width
    if groups == 1 and len(inputs) == count:
        columns = patches.permute(0, 1, 4, 5, 2, 3).flatten(1, 3).flatten(2)
        _add_product(out.flatten(2), slopes.flatten(2), columns.mT)
    else:
        slopes, patches = (part.unflatten(1, (groups, -1)).unflatten(0, (count, -1)) for part in (slopes, patches))
        out += torch.einsum("nrgohw,nrgihwpq->ngoipq", slopes, patches).flatten(1, 2).to(out.device)


def _pair(value: int | tuple[int, ...]) -> tuple[int, ...]:
    return (value, value) if isinstance(value, int) else (*value, *value)[:2]


def _trailing_bias(out: Tensor, _: Tensor, slopes: Tensor, __: Arguments) -> None:
    out += slopes.reshape(len(out), -1, *out.shape[1:]).sum(dim=1).to(out.device)


def _channel_bias(out: Tensor, _: Tensor, slopes: Tensor, __: Arguments) -> None:
    by_channel = slopes.reshape(*slopes.shape[:2], -1).sum(dim=2)
    out += by_channel.unflatten(0, (len(out), -1)).sum(dim=1).to(out.device)


def _norm(function: Callable[..., Tensor], arguments: tuple[str, ...], bias: Rule) -> Layer:
    def scale(out: Tensor, inputs: Tensor, slopes: Tensor, given: Arguments) -> None:
        bias(out, inputs, slopes * function(inputs, **{**given, "weight": None, "bias": None}), given)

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
