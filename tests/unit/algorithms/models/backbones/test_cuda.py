import pytest
import torch
from torch.testing import assert_close

from rescind.algorithms.core.feature_cache import FeatureCache
from rescind.algorithms.models.backbones import load_image_backbone
from rescind.algorithms.models.backbones.runtime import Hardware
from rescind.algorithms.models.classify.tuned_backbone import TOWER, TunedBackbone
from support import tiny_models as tiny

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="no CUDA GPU")


def test_batches_that_are_pinned_and_loaded_ahead_arrive_whole_and_in_order():
    items = torch.arange(150.0)[:, None].expand(-1, 1000)
    outputs = Hardware.named("cuda").run(lambda batch: batch + batch.is_cuda, torch.as_tensor, items.unbind())
    assert_close(torch.cat(list(outputs)), items + 1, rtol=0, atol=0)


@pytest.mark.parametrize("build", [tiny.timm_resnet, tiny.transformers_siglip])
def test_a_gpu_gives_the_cpus_features(build, tmp_path_factory):
    name, images = str(tiny.saved(build, tmp_path_factory)), tiny.pictures(70)
    gpu, cpu = (load_image_backbone(name, device=device) for device in ("cuda", "cpu"))
    assert gpu.fingerprint != cpu.fingerprint
    assert torch.cosine_similarity(gpu.embed(images), cpu.embed(images)).min() > 0.995


@pytest.mark.parametrize("build", [tiny.timm_resnet, tiny.transformers_classifier])
def test_a_gpu_gives_the_cpus_gradient_of_a_last_block(build, tmp_path_factory):
    def gradients(device):
        backbone = TunedBackbone(str(tiny.saved(build, tmp_path_factory)), 32, None, True, device)
        weights = {name: tensor.requires_grad_() for name, tensor in backbone.original().items()}
        states = backbone.states(TOWER, tiny.pictures(12), weights, FeatureCache())
        loss = backbone.classifier(backbone.embed(TOWER, weights, states))[:, 0].sum()
        return torch.cat([part.flatten() for part in torch.autograd.grad(loss, list(weights.values()))])

    assert torch.cosine_similarity(gradients("cuda"), gradients("cpu"), dim=0) > 0.95
