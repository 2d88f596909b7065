"""Depth `output`: a residual adapter on each tower's unit embedding."""

from collections.abc import Mapping

import torch
from torch import Tensor, nn

from ..adapters.lora import A, B
from .columns import TOWERS
from .contrastive import mean_loss_gradients


def output_layers(width: int) -> nn.ModuleDict:
    """The base model that PEFT loads a saved output adapter onto: one identity layer for each tower."""
    layers = nn.ModuleDict()
    for tower in TOWERS:
        layer = layers[f"{tower}_output"] = nn.Linear(width, width, bias=False, device="meta")
        layer.weight = nn.Parameter(torch.eye(width), requires_grad=False)
    return layers


def output_shapes(width: int, rank: int) -> dict[str, tuple[int, ...]]:
    factors = {A: (rank, width), B: (width, rank)}
    return {f"{tower}.{tower}_output{factor}": shape for tower in TOWERS for factor, shape in factors.items()}


def adapt_output(tower: str, factors: Mapping[str, Tensor], embeddings: Tensor) -> Tensor:
    """x + B·A·x, as PEFT computes it on `output_layers`, without the product with the identity."""
    layer = f"{tower}.{tower}_output"
    return torch.addmm(embeddings, embeddings @ factors[layer + A].T, factors[layer + B].T)


def b_gradients(
    factors: Mapping[str, Tensor], images: Tensor, texts: Tensor, image_keys: Tensor, scale: float
) -> dict[str, Tensor]:
    """The gradients of a batch's mean loss, by each tower's B."""
    layers = {f"{tower}.{tower}_output": side for tower, side in zip(TOWERS, (images, texts), strict=True)}
    low = {layer: side @ factors[layer + A].T for layer, side in layers.items()}
    images, texts = (torch.addmm(side, low[layer], factors[layer + B].T) for layer, side in layers.items())
    gradients = mean_loss_gradients(images, texts, image_keys, scale)
    return {layer + B: gradient.T @ low[layer] for layer, gradient in zip(layers, gradients, strict=True)}
