import pytest
import torch
from torch.testing import assert_close

from rescind.algorithms.models.per_sample_gradients import batched_gradients, looped_gradients
from rescind.algorithms.unlearning.orthograd.projection import Complement
from support.networks import BATCHED, Network

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")


@pytest.mark.parametrize("network", BATCHED, ids=lambda network: network.digest)
def test_a_gpu_gives_the_cpus_gradients(network):
    expected = looped_gradients(network, *network.example())
    assert_close(
        batched_gradients(network, *network.example(device="cuda")), expected, rtol=0, atol=1e-4, check_device=False
    )


def test_weights_on_the_cpu_and_layers_on_a_gpu_take_one_pass():
    def on_a_gpu(tensors, inputs):
        return block.forward({name: tensor.to("cuda") for name, tensor in tensors.items()}, inputs.cuda()).cpu()

    block = next(network for network in BATCHED if network.digest == "block")
    moved = Network(on_a_gpu, block.shapes, block.input_shape)
    assert_close(batched_gradients(moved, *block.example()), looped_gradients(block, *block.example()))


def test_a_gpu_projects_dependent_rows_as_the_cpu_does():
    vector, *rows = torch.randn(4, 1000, generator=torch.Generator().manual_seed(0))
    rows = torch.stack([*rows, rows[0], 0 * vector])
    assert_close(Complement([rows.cuda()])(vector.cuda()).cpu(), Complement([rows])(vector))
