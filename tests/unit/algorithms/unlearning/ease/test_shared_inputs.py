import torch
from torch.testing import assert_close

from rescind.algorithms.core.layout import Layout
from rescind.algorithms.unlearning.ease.shared_inputs import SharedInputs


def test_the_cut_leaves_the_input_that_all_records_share_and_keeps_its_effect_on_the_others():
    layout, draws = Layout({"weight": (5, 8), "bias": (5,)}), torch.Generator().manual_seed(0)
    common = torch.nn.functional.normalize(torch.randn(8, generator=draws), dim=0)
    inputs, gradients = 10 * common + torch.randn(200, 8, generator=draws), torch.randn(200, 5, generator=draws)
    updates = torch.cat([(gradients[:, :, None] * inputs[:, None]).flatten(1), gradients], dim=1)
    shared = SharedInputs.of(layout, updates, 0.7)
    (direction,) = shared.directions["weight"].T
    assert_close(abs(direction @ torch.linalg.svd(updates[:, :40].reshape(-1, 8)).Vh[0]), torch.tensor(1.0))
    assert abs(direction @ common) > 0.99

    before, after = (layout.unflatten(one) for one in (updates[0], shared.spared(updates[0])))
    own = inputs[0] - (inputs[0] @ direction) * direction
    assert_close(after["weight"] @ direction, torch.zeros(5), atol=1e-4, rtol=0)
    assert_close((after["weight"] @ own, after["bias"]), (before["weight"] @ own, before["bias"]), atol=1e-4, rtol=0)


def test_where_no_input_stands_out_none_is_spared():
    updates = torch.randn(200, 40, generator=torch.Generator().manual_seed(0))
    shared = SharedInputs.of(Layout({"weight": (5, 8)}), updates, 0.7)
    assert shared.energy == 0 and torch.equal(shared.spared(updates[0]), updates[0])
