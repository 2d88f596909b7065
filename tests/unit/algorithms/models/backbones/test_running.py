"""What a GPU's code path does, as far as a machine without one can show."""

from threading import Event

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from rescind.algorithms.core.feature_cache import FeatureCache
from rescind.algorithms.models.adapters.adapted_backbone import AdaptedBackbone
from rescind.algorithms.models.backbones.image_encoder import ImageEncoder
from rescind.algorithms.models.backbones.runtime import Hardware, prefetched
from rescind.algorithms.models.classify.tuned_backbone import TunedBackbone
from rescind.algorithms.unlearning.ease import decomposition
from rescind.algorithms.unlearning.ease.columns import Columns
from rescind.domain.params.retrieval import LoraParams
from support import tiny_models as tiny

aten = torch.ops.aten


def test_the_next_item_is_loaded_meanwhile_and_no_later_one():
    started = [Event() for _ in range(3)]
    loaded = prefetched(lambda item: started[item].set() or 10 * item, range(3))
    assert next(loaded) == 0 and started[1].wait(10) and not started[2].is_set()
    assert list(loaded) == [10, 20] and list(prefetched(abs, [])) == []


def test_an_error_in_loading_reaches_the_caller_in_its_turn():
    loaded = prefetched(int, ["1", "x", "3"])
    assert next(loaded) == 1
    with pytest.raises(ValueError, match="'x'"):
        next(loaded)


class AsOnACard(TorchDispatchMode):
    """Holds torch's `meta` device to CUDA's rules on mixing devices. It has no values, so ones are read from it."""

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        tensors = [leaf for leaf in tree_leaves((args, kwargs)) if isinstance(leaf, torch.Tensor)]
        if not any(tensor.is_meta for tensor in tensors):
            return func(*args, **kwargs)
        if func is aten._local_scalar_dense.default:
            return torch.ones((), dtype=args[0].dtype).item()
        if func is aten._to_copy.default and kwargs.get("device") == torch.device("cpu"):
            return torch.ones(args[0].shape, dtype=kwargs.get("dtype", args[0].dtype))
        if func in (aten.index.Tensor, aten.index_put.default, aten.index_put_.default, aten.copy_.default):
            tensors = [args[0], *args[2:3]] if func is not aten.copy_.default else [args[0]]
        assert all(tensor.is_meta or not tensor.dim() for tensor in tensors if torch.is_tensor(tensor)), (
            f"{func} mixes devices"
        )
        return func(*args, **kwargs)


@pytest.fixture
def gpu(monkeypatch):
    monkeypatch.setattr(Hardware, "named", lambda _: Hardware(torch.device("meta"), False))
    monkeypatch.setattr(Hardware, "autocast", lambda _: torch.autocast("cpu", enabled=False))
    monkeypatch.setattr(decomposition, "compute_device", lambda: "meta")
    return AsOnACard()


def test_the_stand_in_refuses_what_a_gpu_would(gpu):
    there = torch.ones(2, 2, device="meta")
    for mistake in (lambda: there @ torch.ones(2, 2), lambda: torch.ones(2)[there[0].long()]):
        with gpu, pytest.raises(AssertionError, match="mixes devices"):
            mistake()


@pytest.mark.parametrize(
    ("build", "load"),
    [
        (tiny.transformers_clip, lambda name: AdaptedBackbone(name, None, LoraParams(1, "mlp_output", 2), "gpu")),
        (tiny.transformers_siglip, lambda name: AdaptedBackbone(name, None, LoraParams(2, "all", 2), "gpu")),
        (tiny.open_clip_clip, lambda name: AdaptedBackbone(name, None, LoraParams(1, "mlp", 2), "gpu")),
        (tiny.timm_resnet, lambda name: TunedBackbone(name, 32, None, True, "gpu")),
    ],
)
def test_a_backbone_mixes_no_devices_and_answers_on_the_cpu(build, load, gpu, tmp_path_factory):
    name = str(tiny.saved(build, tmp_path_factory))
    with gpu:
        backbone = load(name)
        assert all(parameter.is_meta for parameter in backbone.model.parameters())
        for tower in backbone.state_widths:
            factors = {key: torch.ones(shape) for key, shape in backbone.shapes.items() if key.startswith(tower)}
            contents = tiny.pictures(2) if tower == "image" else ["a dog", "snow"]
            states = backbone.states(tower, contents, factors, FeatureCache())
            trained = [factor.requires_grad_() for key, factor in factors.items() if "lora_A" not in key]
            gradients = torch.autograd.grad(backbone.embed(tower, factors, states).sum(), trained)
            with torch.no_grad():
                assert all(tensor.is_cpu for tensor in (states, backbone.embed(tower, factors, states), *gradients))


def test_a_linear_probe_and_a_gram_matrix_mix_no_devices(gpu, tmp_path_factory):
    name = str(tiny.saved(tiny.timm_resnet, tmp_path_factory))
    with gpu:
        assert ImageEncoder.load(name, 32, "gpu").embed(tiny.pictures(2)).is_cpu
        assert decomposition.gram_matrix(Columns([torch.ones(5)], [torch.ones(5).__getitem__]), slice(1, 4)).is_cpu
