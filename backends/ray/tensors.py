"""Send tensors through Ray's object store as raw memory. By default each is written and parsed as a torch file."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

Recipe = tuple[Callable[..., Tensor], tuple[Any, ...]]


def send_tensors_raw() -> None:
    """This process's tensors arrive as the receiver's own copies, so that nothing stays pinned in the store."""
    from ray.util import register_serializer

    register_serializer(Tensor, serializer=_recipe, deserializer=_follow)


def _recipe(tensor: Tensor) -> Any:
    is_plain = tensor.is_cpu and tensor.is_floating_point() and tensor.layout is torch.strided
    if not is_plain or tensor.requires_grad or tensor.is_neg():
        return tensor.__reduce_ex__(5)
    # Offset and strides are kept, because they can decide the last bits of a matrix product.
    memory = torch.empty(0, dtype=torch.uint8).set_(tensor.untyped_storage()).numpy()
    return _rebuilt, (memory, tensor.dtype, tensor.storage_offset(), tuple(tensor.shape), tensor.stride())


def _follow(recipe: Recipe) -> Tensor:
    build, arguments = recipe
    return build(*arguments)


def _rebuilt(memory: np.ndarray, dtype: torch.dtype, offset: int, shape: list[int], strides: list[int]) -> Tensor:
    return torch.empty(0, dtype=dtype).set_(torch.tensor(memory).untyped_storage(), offset, shape, strides)
