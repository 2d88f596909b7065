"""The closed-form heads on a GPU, and its deterministic kernels."""

import pytest
import torch

from rescind.algorithms.core.devices import compute_device
from rescind.algorithms.models.closed_form import products
from support.erasures import RETRIEVE, captioned
from support.federations import Trained, params_with, visits

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="no CUDA GPU")


@pytest.mark.parametrize(
    ("rows", "settings"), [(visits, {"model.head": "kernel"}), (captioned, {**RETRIEVE, "model.head": "cca"})]
)
def test_a_gpu_gives_the_cpus_weights_bit_for_bit(rows, settings, tmp_path, monkeypatch):
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    on_gpu = Trained(rows(8000), params_with(settings), tmp_path / "gpu").model
    assert torch.cuda.max_memory_allocated() > before
    monkeypatch.setattr(products, "compute_device", lambda: "cpu")
    assert on_gpu.digest == Trained(rows(8000), params_with(settings), tmp_path / "cpu").model.digest


def test_sums_with_colliding_writes_repeat():
    values, places = torch.randn(10**6, device=compute_device()), torch.randint(4, (10**6,), device=compute_device())
    sums = [torch.zeros(4, device="cuda").index_add_(0, places, values) for _ in range(10)]
    assert all(torch.equal(sums[0], other) for other in sums)
