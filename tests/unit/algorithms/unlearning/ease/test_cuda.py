import pytest
import torch
from torch.testing import assert_close

from rescind.algorithms.unlearning.ease import decomposition
from rescind.algorithms.unlearning.ease.columns import Columns

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")


def test_a_gpu_gives_the_cpus_decomposition(monkeypatch):
    rows = torch.randn(9, 200, generator=torch.Generator().manual_seed(0))
    columns = Columns(list(rows[:3]), [row.__getitem__ for row in rows[3:]])
    monkeypatch.setattr(decomposition, "_BLOCK_BYTES", 64 * 9 * 8)
    [gpu] = decomposition.decompose(columns, [slice(0, 200)], 0.95, 0.7)
    monkeypatch.setattr(decomposition, "compute_device", lambda: "cpu")
    [cpu] = decomposition.decompose(columns, [slice(0, 200)], 0.95, 0.7)
    assert gpu.basis.shape == (200, 3)
    assert_close(gpu.cosines, cpu.cosines)
    assert_close(gpu.basis @ gpu.basis.T, cpu.basis @ cpu.basis.T)
