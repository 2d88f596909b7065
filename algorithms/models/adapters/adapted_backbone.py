"""A frozen CLIP-style model with PEFT's LoRA layers in it, run with factors that the caller holds."""

import hashlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import lru_cache, partial
from threading import Lock
from typing import Any

import torch
from torch import Tensor, nn

from ....domain.errors import InputError
from ....domain.params.retrieval import LoraParams
from ...core.feature_cache import FeatureCache
from ..backbones.pretrained import Pretrained, load_pretrained
from ..backbones.runtime import Hardware
from ..backbones.sources import Source, loading, locate
from ..backbones.towers import Tower, towers_of
from .lora import A, B, peft_settings
from .placement import place_adapters, trace_layers
from .split_tower import SplitTower, overriding


class AdaptedBackbone:
    """At depth `output` the model gets no adapter, and a state is the tower's embedding."""

    remedy = "Use model.lora.depth=output."
    """The advice given when a model cannot be split."""

    def __init__(self, name: str, image_size: int | None, lora: LoraParams, device: str) -> None:
        pretrained, self._towers = self._load(locate(name), image_size)
        self._name = name
        self.weights_digest = pretrained.weights_digest
        self._hardware = Hardware.named(device)
        self.model: nn.Module = pretrained.model.to(self._hardware.device)
        # The halves of a tower switch parts of the shared model off while they run.
        self._in_use = Lock()
        self._splits: dict[str, SplitTower] = {}
        self._factor_layers: dict[str, Any] = {}
        self.variances: dict[str, float] = {}
        self.state_widths: dict[str, int] = {}
        *_, tower = self._towers
        # A GPU's convolutions round to TF32 by default, which is about as coarse as `_check_split` allows.
        with loading(name), torch.no_grad(), torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
            self.width: int = self._towers[tower].encode(self._sample(tower)).shape[1]
            if lora.depth != "output":
                self._add_adapters(lora)

    @property
    def shapes(self) -> dict[str, tuple[int, ...]]:
        return {name: tuple(layer.weight.shape) for name, layer in self._factor_layers.items()}

    def states(self, tower: str, contents: Sequence[Any], factors: Mapping[str, Tensor], cache: FeatureCache) -> Tensor:
        """What the tower's first trained tensor receives from each image or caption. Only frozen factors are read."""
        described, split = self._towers[tower], self._splits.get(tower)
        fingerprint = self._hardware.fingerprint(tower, described.digest, split.name if split else "output")
        front = partial(self._each, split.front if split else described.encode, described.prepare)
        states = partial(cache.features, fingerprint, compute=front)
        if split is None or split.last_layer is None:
            return torch.stack(states(contents))

        # Cached in two steps, so that another seed or rank does not run the whole front again.
        a = factors[f"{tower}.{split.last_layer}{A}"]
        with_a = self._hardware.fingerprint(fingerprint, hashlib.sha256(a.numpy().data).hexdigest())
        step = partial(self._each, partial(split.through_a, a.to(self._hardware.device)), torch.as_tensor)
        return torch.stack(cache.features(with_a, contents, lambda missing: step(states(missing))))

    def embed(self, tower: str, factors: Mapping[str, Tensor], states: Tensor) -> Tensor:
        """Embeddings on the CPU, not normalised: as one batch if gradients are on, and otherwise in small ones."""
        device = self._hardware.device
        weights = {self._factor_layers[name]: factor.to(device) for name, factor in factors.items()}

        def rest(batch: Tensor) -> Tensor:
            with overriding("weight", weights):
                return self._splits[tower].rest(batch)

        if not torch.is_grad_enabled():
            return torch.stack(list(self._each(rest, torch.as_tensor, states.unbind(), self._batch_size(tower))))
        with self._in_use, self._hardware.autocast():
            return rest(self._hardware.upload(states)).float().cpu()

    def _load(self, source: Source, image_size: int | None) -> tuple[Pretrained, dict[str, Tower]]:
        pretrained = load_pretrained(source, image_size)
        return pretrained, towers_of(source, pretrained)

    def _batch_size(self, tower: str) -> int | None:
        """The size of a batch of states. None is the hardware's own."""
        return None

    def _each(
        self,
        forward: Callable[[Tensor], Tensor],
        prepare: Callable[[Any], Tensor],
        items: Sequence[Any],
        size: int | None = None,
    ) -> Iterator[Tensor]:
        def alone(batch: Tensor) -> Tensor:
            with self._in_use:
                return forward(batch)

        for batch in self._hardware.run(alone, prepare, items, size):
            yield from batch

    def _sample(self, tower: str) -> Tensor:
        return self._towers[tower].sample.to(self._hardware.device)

    def _add_adapters(self, lora: LoraParams) -> None:
        from peft import LoraConfig, inject_adapter_in_model

        layers, expected = {}, {}
        for name, tower in self._towers.items():
            expected[name], gains = trace_layers(self.model, tower, self._sample(name))
            variances = place_adapters(name, tower, gains, lora)
            layers[name] = list(variances)
            self.variances |= {f"{name}.{path}{A}": variance for path, variance in variances.items()}
        settings = peft_settings([path for paths in layers.values() for path in paths], lora.rank)
        with torch.random.fork_rng(devices=[]):
            inject_adapter_in_model(LoraConfig(**settings), self.model)
        self.model.eval().requires_grad_(False)

        for name, paths in layers.items():
            for path in paths:
                adapter: Any = self.model.get_submodule(path)
                self._factor_layers[f"{name}.{path}{A}"] = adapter.lora_A["default"]
                self._factor_layers[f"{name}.{path}{B}"] = adapter.lora_B["default"]
            self._splits[name] = SplitTower(self.model, self._towers[name], paths, not lora.train_a, self._sample(name))
            self._check_split(name, expected[name])

    def _check_split(self, tower: str, expected: Tensor) -> None:
        """Architectures are many, so each proves on a sample that its two halves make the whole."""
        split = self._splits[tower]
        state = split.front(self._sample(tower))
        if split.last_layer:
            state = split.through_a(self._factor_layers[f"{tower}.{split.last_layer}{A}"].weight, state)
        self.state_widths[tower] = state.shape[1]
        if not (split.rest(state) - expected).norm() <= 1e-3 * expected.norm():
            raise InputError(f"The {tower} tower of {self._name!r} cannot be split at {split.name}. {self.remedy}")


@lru_cache(maxsize=4)
def load_adapted(name: str, image_size: int | None, lora: LoraParams, device: str) -> AdaptedBackbone:
    return AdaptedBackbone(name, image_size, lora, device)
