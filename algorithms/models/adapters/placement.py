"""Which of a tower's layers get an adapter, and how large each A is. Both follow from the backbone and no record."""

from collections.abc import Mapping
from functools import partial
from math import log2

from torch import Tensor, nn

from ....domain.errors import InputError
from ....domain.params.retrieval import LoraParams
from ..backbones.towers import Tower


def trace_layers(model: nn.Module, tower: Tower, sample: Tensor) -> tuple[Tensor, dict[str, float]]:
    """The tower's output, and for each layer that it called, in order, a typical ‖output‖² / ‖input‖².

    Some blocks read a layer's weight without calling the layer. An adapter there would never train.
    """
    gains: dict[str, float] = {}

    def note(path: str, layer: nn.Linear | nn.Conv2d, inputs: tuple[Tensor], output: Tensor) -> None:
        channels = 1 if isinstance(layer, nn.Conv2d) else -1
        # Medians, because a few tokens of a transformer are hundreds of times longer than the rest.
        before, after = (side.square().mean(channels).median().clamp(min=1e-12) for side in (inputs[0], output))
        gains.setdefault(path, (after / before).item() * len(layer.weight) / layer.weight[0].numel())

    hooks = [
        layer.register_forward_hook(partial(note, path))
        for path, layer in model.named_modules()
        if isinstance(layer, nn.Linear) or (isinstance(layer, nn.Conv2d) and layer.groups == 1)
    ]
    output = tower.encode(sample)
    for hook in hooks:
        hook.remove()
    return output, gains


def place_adapters(name: str, tower: Tower, gains: Mapping[str, float], lora: LoraParams) -> dict[str, float]:
    """The chosen layers, each with the variance of its A.

    A·x is made as long as the layer's output, divided among the tower's adapters, so that one learning rate suits
    every backbone and depth. At a fixed scale, SigLIP's last block needs a thousand times the rate of its output.
    The variance is a power of two, so that machines which round differently agree on it.
    """
    depth = lora.depth if isinstance(lora.depth, int) else len(tower.blocks)
    if not 0 < depth <= len(tower.blocks):
        raise InputError(
            f"model.lora.depth is {lora.depth}, and the backbone's {name} tower has {len(tower.blocks)} blocks that "
            "can take adapters. Lower it, or use output."
        )
    chosen = []
    for block in tower.blocks[-depth:]:
        own = [path for path in gains if path.startswith(block + ".")]
        mlp = [path for path in own if path.startswith(block + ".mlp.")] or own[-2:]
        chosen += {"all": own, "mlp": mlp, "mlp_output": mlp[-1:]}[lora.layers]
    return {path: 2.0 ** round(log2(gains[path] / (lora.rank * len(chosen)))) for path in chosen}
