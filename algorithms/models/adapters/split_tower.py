"""A tower split at its first adapter: a frozen front that runs once, and a rest that runs at every step.

Both halves run the library's own forward pass, with the unwanted blocks switched off. The split falls at one of:

- the first adapted block's input;
- that block's MLP, when its attention has no adapter. In the last block tokens no longer mix, so only the token that
  the pooling reads is kept;
- the MLP's last adapter, when that is the block's only one and A is frozen. The block's frozen output and A·h are
  kept, and B is all that is left of the block.
"""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any

import torch
from torch import Tensor, nn

from ..backbones.towers import Tower
from .attention_pool import quick_poolings
from .small_maps import quick_convolutions

# Blocks that end in x + scale(mlp(norm(x))), with the names of that norm and that scale.
_ENDS_IN_MLP = {
    "open_clip.transformer.ResidualAttentionBlock": ("ln_2", "ls_2"),
    "open_clip.transformer.CustomResidualAttentionBlock": ("ln_2", "ls_2"),
    "timm.models.vision_transformer.Block": ("norm2", "ls2"),
    "transformers.models.clip.modeling_clip.CLIPEncoderLayer": ("layer_norm2", ""),
    "transformers.models.siglip.modeling_siglip.SiglipEncoderLayer": ("layer_norm2", ""),
    "transformers.models.vit.modeling_vit.ViTLayer": ("layernorm_after", ""),
}


class SplitTower:
    """A state is one flat vector: the caption's tokens if the rest needs them, then the hidden state."""

    def __init__(self, model: nn.Module, tower: Tower, layers: list[str], frozen_a: bool, sample: Tensor) -> None:
        first = next(index for index, path in enumerate(tower.blocks) if layers[0].startswith(path + "."))
        path = tower.blocks[first]
        own_layers = [layer for layer in layers if layer.startswith(path + ".")]
        self._tower = tower
        self._block: Any = model.get_submodule(path)
        self._shortcuts = quick_poolings(model) | {model.get_submodule(p): _pass_on for p in tower.blocks[:first]}
        adapters: list[Any] = [model.get_submodule(layer) for layer in layers]
        self._shortcuts |= quick_convolutions(
            adapter.base_layer for adapter in adapters if hasattr(adapter, "base_layer")
        )

        kind = type(self._block)
        norm, scale = _ENDS_IN_MLP.get(f"{kind.__module__}.{kind.__name__}", ("", ""))
        at_mlp = bool(norm) and all(layer.startswith(path + ".mlp.") for layer in own_layers)
        self._norm = self._block.get_submodule(norm) if at_mlp else None
        self._scale = self._block.get_submodule(scale) if at_mlp and scale else nn.Identity()
        self._pick_token = tower.pick_token if at_mlp and path == tower.blocks[-1] else None
        self.name = f"{path}.{norm if at_mlp else 'input'}{' pooled' if self._pick_token else ''}"

        self.last_layer = own_layers[0] if at_mlp and frozen_a and len(own_layers) == 1 else None
        """Set when `through_a` follows `front`."""
        self._adapter: Any = model.get_submodule(self.last_layer) if self.last_layer else None

        self._token_count = 0 if self._pick_token or sample.is_floating_point() else sample.shape[1]
        # The stem runs on one blank input, and its result is dropped. Blank tokens make any pooling read position 0.
        self._blank = torch.zeros_like(sample[:1])
        self._hidden_shape: tuple[int, ...] = ()

    def front(self, inputs: Tensor) -> Tensor:
        hidden = input_of(self._norm or self._block, self._tower.encode, inputs)
        if self._pick_token:
            hidden = self._pick_token(hidden, inputs)[:, None]
        self._hidden_shape = (*hidden.shape[1:-1], -1)
        return self._pack(inputs.flatten(1)[:, : self._token_count], hidden)

    def through_a(self, a: Tensor, states: Tensor) -> Tensor:
        assert self._norm is not None
        tokens, hidden = self._unpack(states)
        inner = input_of(self._adapter, self._block.mlp, self._norm(hidden))
        frozen_output = hidden + self._scale(self._adapter.base_layer(inner))
        return self._pack(tokens, torch.cat([frozen_output, inner @ a.T], dim=-1))

    def rest(self, states: Tensor) -> Tensor:
        tokens, hidden = self._unpack(states)
        whole_block = self._block.forward

        def resume(_: Tensor, *args: Any, **kwargs: Any) -> Tensor:
            if self._norm is None:
                return whole_block(hidden, *args, **kwargs)
            if self._adapter is None:
                return hidden + self._scale(self._block.mlp(self._norm(hidden)))
            b = self._adapter.lora_B["default"]
            frozen_output, reduced = hidden.split([b.out_features, b.in_features], dim=-1)
            return frozen_output + self._scale(b(reduced))

        with overriding("forward", {**self._shortcuts, self._block: resume}):
            return self._tower.encode(tokens.long() if self._token_count else self._blank)

    def _pack(self, tokens: Tensor, hidden: Tensor) -> Tensor:
        return torch.cat([tokens.float(), hidden.flatten(1).float()], dim=1)

    def _unpack(self, states: Tensor) -> tuple[Tensor, Tensor]:
        return states[:, : self._token_count], states[:, self._token_count :].unflatten(1, self._hidden_shape)


@contextmanager
def overriding(attribute: str, values: Mapping[nn.Module, Any]) -> Iterator[None]:
    """Shadow a method or a parameter of some modules, which are left as they were."""
    try:
        for module, value in values.items():
            vars(module)[attribute] = value
        yield
    finally:
        for module in values:
            vars(module).pop(attribute, None)


def input_of(module: nn.Module, forward: Any, inputs: Tensor) -> Tensor:
    """Run `forward` only as far as the module."""
    received = []

    class Reached(Exception):
        """This call's own, since `forward` may stop at a later module in the same way."""

    def stop(hidden: Tensor, *_: Any, **__: Any) -> None:
        received.append(hidden)
        raise Reached

    with overriding("forward", {module: stop}), suppress(Reached):
        forward(inputs)
    return received[0]


def _pass_on(hidden: Tensor, *_: Any, **__: Any) -> Tensor:
    return hidden
