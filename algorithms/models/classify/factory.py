"""A user's own `nn.Module` as a head. Its parameters and floating-point buffers make up the flat vector."""

import hashlib
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from threading import RLock
from typing import Any, Self

import torch
from safetensors.torch import load_file
from torch import Tensor, nn
from torch.func import functional_call

from ....domain.errors import InputError
from ....domain.keyed import keyed_int
from ....domain.params.model import ModelParams
from ...core.layout import Shapes
from ...core.trust import require_trusted
from .heads import Head
from .preprocessor import Preprocessor
from .rescaling import Rescaling
from .user_code import UserCode

EXPORTED_FILE = "module.pt2"
# Modules are shared within a process, as is torch's generator.
_in_use = RLock()


@dataclass(frozen=True)
class Blueprint:
    """What is known of the module without building it."""

    code: UserCode
    input_shape: tuple[int, ...]
    outputs: int
    shapes: Shapes
    frozen: tuple[str, ...]
    buffers: tuple[str, ...]
    checkpoint: str | None = None
    checkpoint_digest: str | None = None

    @classmethod
    def of(cls, settings: ModelParams, preprocessor: Preprocessor) -> Self:
        spec, code = preprocessor.spec, UserCode.named("model.factory", settings.factory or "")
        image = (spec.channels, spec.image_size, spec.image_size) if spec.channels and spec.image_size else None
        shape, outputs = image or (preprocessor.width - 1,), len(preprocessor.classes)
        module = _built(code, shape[0], outputs, 0)
        _check_outputs(module, shape, outputs)
        parameters = dict(module.named_parameters())
        buffers = {name: buffer for name, buffer in module.named_buffers() if buffer.is_floating_point()}
        shapes = {name: tuple(tensor.shape) for name, tensor in (parameters | buffers).items()}
        frozen = tuple(name for name, parameter in parameters.items() if not parameter.requires_grad)
        digest = settings.checkpoint and _digest_of(settings.checkpoint)
        return cls(code, shape, outputs, shapes, frozen, tuple(buffers), settings.checkpoint, digest)


class Factory(Head):
    """It is in training mode only in `training_outputs`, so audits and methods see each record by itself."""

    learning_rate = 0.05

    def __init__(self, blueprint: Blueprint, unit: float) -> None:
        self.blueprint, self.shapes, self._unit = blueprint, blueprint.shapes, unit
        self.fixed = {*blueprint.frozen, *blueprint.buffers}
        self._exported: Any = None

    def initial(self, seed: int) -> dict[str, Tensor]:
        plan = self.blueprint
        module = _built(plan.code, plan.input_shape[0], plan.outputs, seed)
        if plan.checkpoint:
            if _digest_of(plan.checkpoint) != plan.checkpoint_digest:
                raise InputError(f"model.checkpoint ({plan.checkpoint}) has changed since training. Put it back.")
            _load_checkpoint(module, Path(plan.checkpoint))
        tensors = dict(module.named_parameters()) | dict(module.named_buffers())
        return {name: tensors[name].detach().float() for name in self.shapes}

    def outputs(self, tensors: Mapping[str, Tensor], features: Tensor) -> Tensor:
        if not len(features):
            return features.new_zeros(0, self.blueprint.outputs)
        if self._exported is not None:
            return self._exported(features)
        return self._call(self._held_still(tensors), features, None)

    def training_outputs(self, tensors: Mapping[str, Tensor], features: Tensor, seed: int) -> Tensor:
        """Batch norm has no statistics of a lone record."""
        return self._call(self._held_still(tensors), features, seed if len(features) > 1 else None)

    @torch.no_grad()
    def measured(self, tensors: Mapping[str, Tensor], batches: Iterable[tuple[Tensor, int]]) -> dict[str, Tensor]:
        """The buffers start again as the factory makes them, so nothing that they had measured is left."""
        made = dict(_shared(self.blueprint.code, self.blueprint.input_shape[0], self.blueprint.outputs).named_buffers())
        state = {**tensors, **{name: buffer.clone() for name, buffer in made.items()}}
        for features, seed in batches:
            if len(features) > 1:
                self._call(state, features, seed)
        return {name: state[name].float() for name in self.shapes}

    def rescaled(self, tensors: Mapping[str, Tensor], rescaling: Rescaling) -> dict[str, Tensor]:
        """Nothing is known of its first layer, so the weights stay and outputs move with the scaler."""
        return dict(tensors)

    def export(self, tensors: Mapping[str, Tensor], width: int, folder: Path) -> None:
        """A program from features to outputs, which runs where the user's code is not installed."""
        plan = self.blueprint
        module = _built(plan.code, plan.input_shape[0], plan.outputs, 0).eval()
        with torch.no_grad():
            for name, tensor in (dict(module.named_parameters()) | dict(module.named_buffers())).items():
                tensor.copy_(tensors.get(name, tensor))
        try:
            rows = {"features": {0: torch.export.Dim.DYNAMIC}}
            program = torch.export.export(
                _OnFeatures(module, plan, self._unit), (torch.ones(4, width),), dynamic_shapes=rows
            )
        except Exception as error:
            raise InputError(
                f"torch.export cannot trace the module of model.factory ({type(error).__name__}), so it could not be "
                "served. Avoid Python branches on the values of tensors in its forward."
            ) from error
        torch.export.save(program, folder / EXPORTED_FILE)

    def use_exported(self, folder: Path) -> None:
        """From now on, run the exported program with the weights that it holds."""
        self._exported = torch.export.load(folder / EXPORTED_FILE).module()

    def _held_still(self, tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
        """No gradient reaches what is fixed, and what a pass writes into buffers is thrown away."""
        plan = self.blueprint
        counters = {
            name: buffer.clone()
            for name, buffer in _shared(plan.code, plan.input_shape[0], plan.outputs).named_buffers()
        }
        return counters | {
            name: tensor.detach().clone() if name in self.fixed else tensor for name, tensor in tensors.items()
        }

    def _call(self, state: dict[str, Tensor], features: Tensor, seed: int | None) -> Tensor:
        plan = self.blueprint
        module = _shared(plan.code, plan.input_shape[0], plan.outputs)
        with _seeded(seed or 0):
            module.train(seed is not None)
            return _as_rows(functional_call(module, state, _as_inputs(features, plan, self._unit)))


class _OnFeatures(nn.Module):
    def __init__(self, module: nn.Module, blueprint: Blueprint, unit: float) -> None:
        super().__init__()
        self.module, self.blueprint, self.unit = module, blueprint, unit

    def forward(self, features: Tensor) -> Tensor:
        return _as_rows(self.module(_as_inputs(features, self.blueprint, self.unit)))


def _as_inputs(features: Tensor, blueprint: Blueprint, unit: float) -> Tensor:
    return (features[:, :-1] * unit).unflatten(1, blueprint.input_shape)


def _as_rows(outputs: Tensor) -> Tensor:
    return outputs[:, None] if outputs.dim() == 1 else outputs


@contextmanager
def _seeded(seed: int) -> Iterator[None]:
    with _in_use, torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        yield


def _built(code: UserCode, inputs: int, outputs: int, seed: int) -> nn.Module:
    build = code.load()
    try:
        with _seeded(keyed_int(seed, "factory")):
            module = build(inputs, outputs)
    except Exception as error:
        raise InputError(f"model.factory failed on ({inputs}, {outputs}): {type(error).__name__}: {error}") from error
    if not isinstance(module, nn.Module):
        raise InputError(f"model.factory must return an nn.Module, and returned a {type(module).__name__}.")
    return module


@cache
def _shared(code: UserCode, inputs: int, outputs: int) -> nn.Module:
    module: Any = _built(code, inputs, outputs, 0)
    for layer in module.modules():
        if isinstance(layer, nn.modules.batchnorm._BatchNorm):
            layer.momentum = None  # a plain mean over the batches, in which none counts more for coming last
    return module


def _check_outputs(module: nn.Module, shape: tuple[int, ...], outputs: int) -> None:
    try:
        with torch.no_grad():
            found = tuple(_as_rows(module.eval()(torch.zeros(2, *shape))).shape)
    except Exception as error:
        raise InputError(f"The module of model.factory fails on inputs of the shape {(2, *shape)}: {error}") from error
    if found != (2, outputs):
        raise InputError(
            f"The module of model.factory must give {outputs} outputs a record, and gave the shape {found}."
        )


def _digest_of(checkpoint: str) -> str:
    require_trusted(checkpoint)
    if not Path(checkpoint).is_file():
        raise InputError(f"model.checkpoint names {checkpoint}, and there is no such file.")
    return hashlib.sha256(Path(checkpoint).read_bytes()).hexdigest()


def _load_checkpoint(module: nn.Module, path: Path) -> None:
    try:
        module.load_state_dict(
            load_file(path) if path.suffix == ".safetensors" else torch.load(path, "cpu", weights_only=True)
        )
    except Exception as error:
        raise InputError(
            f"model.checkpoint is no state dict of the factory's module ({' '.join(str(error).split())[:300]}). "
            "Save it with torch.save(module.state_dict(), path)."
        ) from error
