"""Which of the decoder's layers get an adapter, and how large each A is."""

from typing import Any

from ....domain.errors import InputError
from ....domain.params.retrieval import LoraParams
from ..retrieval.lora import A

_ATTENTION = [f"{kind}_attn.{name}_proj" for kind in ("self", "encoder") for name in ("q", "k", "v", "out")]
_LAYERS = {"mlp_output": ["fc2"], "mlp": ["fc1", "fc2"], "all": [*_ATTENTION, "fc1", "fc2"]}


def place_adapters(model: Any, lora: LoraParams) -> dict[str, float]:
    """The name of each A, with its variance."""
    blocks = len(model.model.decoder.layers)
    depth = lora.depth if isinstance(lora.depth, int) else blocks
    if depth > blocks:
        raise InputError(f"model.lora.depth is {depth}, and the backbone's decoder has {blocks} blocks. Lower it.")
    paths = [
        f"model.decoder.layers.{n}.{layer}" for n in range(blocks - depth, blocks) for layer in _LAYERS[lora.layers]
    ]
    return {f"speech.{path}{A}": 1 / (model.get_submodule(path).in_features * lora.rank) for path in paths}
