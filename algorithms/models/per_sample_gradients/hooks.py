"""Catch the layers that use trained weights as a model runs, and collect each record's gradient on the way back.

A caught layer gets its weights detached, which also saves computing their summed gradient. So if any gradient still
reaches the flat vector, something else has used it.
"""

from collections.abc import Callable, Hashable
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from ...core.layout import Layout
from .layers import LAYERS, Layer


class GradientHook(TorchFunctionMode):
    def __init__(self, layout: Layout, weights: Tensor, count: int) -> None:
        super().__init__()
        self.leaf = weights.detach().clone().requires_grad_()
        self.anchor = torch.zeros((), requires_grad=True)
        """Every caught layer depends on it, so asking for its gradient reaches them all."""
        self.signature: list[Hashable] = []
        """The caught layers, and which axes of their inputs could be the records'."""
        self._count, self._sizes = count, layout.sizes
        self._places = {
            (part.start, part.stop - part.start): place for place, part in enumerate(layout.slices.values())
        }
        self._copies: dict[int, tuple[Tensor, Tensor]] = {}
        self._found: dict[int, Tensor] = {}

    def take_gradients(self) -> list[Tensor]:
        """The collected gradients. Call it after the backward pass."""
        found, self._found = self._found, {}
        return [
            found[place] if place in found else self.leaf.new_zeros(self._count, size)
            for place, size in enumerate(self._sizes)
        ]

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
        """If the value is one whole trained tensor, as it is or transposed, or a copy of that on another device."""
        if not isinstance(value, Tensor) or not value.requires_grad:
            return None
        if value._base is not self.leaf:
            return self._copies[id(value)][1] if id(value) in self._copies else None
        is_dense = value.is_contiguous() or (value.dim() == 2 and value.T.is_contiguous())
        return value if is_dense and (value.storage_offset(), value.numel()) in self._places else None

    def _layer(
        self, func: Callable[..., Tensor], layer: Layer, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> Tensor:
        given = dict(zip(layer.arguments, args, strict=False)) | kwargs
        views = {name: view for name in layer.rules if (view := self._view_of_leaf(given.get(name))) is not None}
        inputs, count = given.get("input"), self._count
        if not views or inputs is None or inputs.dim() < 2 or len(inputs) % count or not layer.accepts(given):
            return func(*args, **kwargs)
        given |= {name: given[name].detach() for name in views}
        output = func(*(given[name] for name in layer.arguments[: len(args)]), **{name: given[name] for name in kwargs})
        others = {name: value for name, value in given.items() if name not in ("input", "base")}
        places = tuple(self._places[view.storage_offset(), view.numel()] for view in views.values())
        self.signature.append((func, places, tuple(length % count == 0 for length in inputs.shape)))

        def collect(saved: Tensor, backprops: Tensor) -> None:
            for (name, view), place in zip(views.items(), places, strict=True):
                found = layer.rules[name]((count, *view.shape), saved.to(view.dtype), backprops.to(view.dtype), others)
                rows = (found if view.is_contiguous() else found.mT).flatten(1).to(view.device)
                self._found[place] = self._found[place] + rows if place in self._found else rows

        return _Collecting.apply(output, inputs.detach(), self.anchor, collect)  # pyright: ignore[reportReturnType]


class _Collecting(torch.autograd.Function):
    """The identity. A hook would be lost if the output were a view that is later changed in place."""

    @staticmethod
    def forward(ctx: Any, output: Tensor, inputs: Tensor, anchor: Tensor, collect: Any) -> Tensor:
        ctx.save_for_backward(inputs)
        ctx.collect = collect
        return output.detach()

    @staticmethod
    def backward(ctx: Any, *backprops: Tensor) -> tuple[Tensor, None, None, None]:
        ctx.collect(*ctx.saved_tensors, *backprops)
        return backprops[0], None, None, None
