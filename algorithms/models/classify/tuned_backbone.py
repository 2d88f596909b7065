"""An image model whose last blocks are trained, by LoRA or directly, with tensors that the caller holds."""

from copy import deepcopy
from dataclasses import replace
from functools import lru_cache, partial
from math import log2
from typing import Any

import torch
from torch import Tensor, nn

from ....domain.errors import InputError
from ....domain.keyed import digest_of
from ....domain.params.retrieval import LoraParams
from ..adapters.adapted_backbone import AdaptedBackbone
from ..adapters.placement import trace_layers
from ..adapters.split_tower import SplitTower, input_of
from ..backbones.pretrained import Pretrained, load_pretrained
from ..backbones.sources import Source, loading
from ..backbones.towers import Tower, image_tower_of
from .checkpoint_classes import CheckpointClasses

TOWER = "image"
_SMALL_STATE = 4096


class TunedBackbone(AdaptedBackbone):
    """Without `lora`, the trained tensors are the last block's own matrices and kernels.

    Each is held divided by a power of two, and its input is multiplied by it. The result is the same, and one learning
    rate then suits every backbone, as `place_adapters` arranges for LoRA.
    """

    remedy = "Leave model.fine_tune null, and train a head on the frozen features."

    def __init__(
        self, name: str, image_size: int | None, lora: LoraParams | None, with_classifier: bool, device: str
    ) -> None:
        self._whole_block, self._with_classifier = lora is None, with_classifier
        self.classifier: nn.Module = nn.Identity()
        """The checkpoint's own, on the CPU."""
        self.classes: CheckpointClasses | None = None
        self.scales: dict[str, float] = {}
        super().__init__(name, image_size, lora or LoraParams(depth=1), device)

    def original(self) -> dict[str, Tensor]:
        """The last block's weights, as they are held before any training."""
        return {name: layer.weight.cpu() / self.scales[name] for name, layer in self._factor_layers.items()}

    def _load(self, source: Source, image_size: int | None) -> tuple[Pretrained, dict[str, Tower]]:
        pretrained = load_pretrained(source, image_size, as_classifier=self._with_classifier)
        tower = image_tower_of(source, pretrained)
        if not tower.blocks:
            raise InputError(
                f"The backbone {source.name!r} has no blocks that Rescind can train. Choose a ResNet or a ViT."
            )
        with loading(source.name), torch.no_grad():
            if self._with_classifier:
                tower = self._before_classifier(source, pretrained.model, tower)
            self.non_negative = bool((tower.encode(tower.sample) >= 0).all())
        return pretrained, {TOWER: tower}

    def _batch_size(self, tower: str) -> int | None:
        """On a few small states, the time goes into fetching the weights."""
        return 64 if self.state_widths[tower] <= _SMALL_STATE else None

    def _before_classifier(self, source: Source, model: Any, whole: Tower) -> Tower:
        layer: Any = model.get_classifier() if source.library == "timm" else getattr(model, "classifier", nn.Identity())
        logits, embed = whole.encode(whole.sample), partial(input_of, layer, whole.encode)
        tower = replace(whole, encode=lambda pixels: embed(pixels).flatten(1), digest=whole.digest + " classifier")
        has_weights = any(True for _ in layer.parameters())
        if not (has_weights and torch.allclose(layer(tower.encode(whole.sample)), logits, atol=1e-4)):
            raise InputError(
                f"The backbone {source.name!r} does not end in one classifier, which model.head=pretrained needs. "
                "Use model.head=softmax to train one."
            )
        self.classifier = deepcopy(layer)
        self.classes = CheckpointClasses.of(source.name, model, logits.shape[1])
        return tower

    def _add_adapters(self, lora: LoraParams) -> None:
        if self._whole_block:
            self._open_last_block()
        else:
            super()._add_adapters(lora)

    def _open_last_block(self) -> None:
        tower, sample = self._towers[TOWER], self._sample(TOWER)
        expected, gains = trace_layers(self.model, tower, sample)
        paths = [path for path in gains if path.startswith(tower.blocks[-1] + ".")]
        self._factor_layers = {f"{TOWER}.{path}.weight": self.model.get_submodule(path) for path in paths}
        self._splits[TOWER] = SplitTower(self.model, tower, paths, False, sample)
        self._check_split(TOWER, expected)
        for path, (name, layer) in zip(paths, self._factor_layers.items(), strict=True):
            self.scales[name] = 2.0 ** round(log2(gains[path] / len(paths)) / 2)
            layer.register_forward_pre_hook(partial(_scaled_input, self.scales[name]))
        # Stored weights mean nothing under other scales.
        self.weights_digest = digest_of([self.weights_digest, self.scales])


def _scaled_input(scale: float, _: nn.Module, inputs: tuple[Tensor]) -> Tensor:
    return inputs[0] * scale


@lru_cache(maxsize=4)
def load_tuned(
    name: str, image_size: int | None, lora: LoraParams | None, with_classifier: bool, device: str
) -> TunedBackbone:
    return TunedBackbone(name, image_size, lora, with_classifier, device)
