"""Catch the layers that use trained weights as a model runs, and collect each record's gradient on the way back.

A caught layer gets its weights detached, which also saves computing their summed gradient. So if any gradient still
reaches the flat vector, something else has used it.
"""

from collections.abc import Callable, Hashable
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from .layers import LAYERS, Layer


class Tap(TorchFunctionMode):
    def __init__(self, weights: Tensor, count: int) -> None:
        super().__init__()
        self.leaf = weights.detach().clone().requires_grad_()
        self.anchor = torch.zeros((), requires_grad=True)
        """Every caught layer depends on it, so asking for its gradient reaches them all."""
        self.gradients = weights.new_zeros(count, len(weights))
        self.signature: list[Hashable] = []
        """The caught layers, and which axes of their inputs could be the records'."""
        self._copies: dict[int, tuple[Tensor, Tensor]] = {}

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: tuple[Any, ...] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        kwargs = kwargs or {}
        if func in LAYERS and torch.is_grad_enabled():
            return self._layer(func, LAYERS[func], args, kwargs)
        result = func(*args, **kwargs)
        if func is Tensor.to and result is not args[0] and (view := self._view_of_leaf(args[0])) is not None:
            self._copies[id(result)] = (result, view)
        return result

    def _view_of_leaf(self, value: Any) -> Tensor | None:
        if not isinstance(value, Tensor) or not value.requires_grad:
            return None
        if value._base is self.leaf:
            # An expanded view has several entries for one weight.
            return None if 0 in value.stride() else value
        return self._copies[id(value)][1] if id(value) in self._copies else None

    def _layer(
        self, func: Callable[..., Tensor], layer: Layer, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> Tensor:
        given = dict(zip(layer.arguments, args, strict=False)) | kwargs
        views = {name: view for name in layer.rules if (view := self._view_of_leaf(given.get(name))) is not None}
        count, size = self.gradients.shape
        inputs = given.get("input")
        if not views or inputs is None or inputs.dim() < 2 or len(inputs) % count or not layer.accepts(given):
            return func(*args, **kwargs)
        given |= {name: given[name].detach() for name in views}
        output = func(*(given[name] for name in layer.arguments[: len(args)]), **{name: given[name] for name in kwargs})
        del given["input"]
        outs = {
            name: self.gradients.as_strided((count, *view.shape), (size, *view.stride()), view.storage_offset())
            for name, view in views.items()
        }
        places = tuple(view.storage_offset() for view in views.values())
        self.signature.append((func, places, tuple(length % count == 0 for length in inputs.shape)))
        given = {name: value.detach() if isinstance(value, Tensor) else value for name, value in given.items()}

        def collect(saved: Tensor, slopes: Tensor) -> None:
            for name, out in outs.items():
                layer.rules[name](out, saved.to(out.dtype), slopes.to(out.dtype), given)

        return _Collecting.apply(output, inputs.detach(), self.anchor, collect)  # pyright: ignore[reportReturnType]


class _Collecting(torch.autograd.Function):
    """The identity. A hook would be lost if the output were a view that is later changed in place."""

    @staticmethod
    def forward(ctx: Any, output: Tensor, inputs: Tensor, anchor: Tensor, collect: Any) -> Tensor:
        ctx.save_for_backward(inputs)
        ctx.collect = collect
        return output.detach()

    @staticmethod
    def backward(ctx: Any, *slopes: Tensor) -> tuple[Tensor, None, None, None]:
        ctx.collect(*ctx.saved_tensors, *slopes)
        return slopes[0], None, None, None
