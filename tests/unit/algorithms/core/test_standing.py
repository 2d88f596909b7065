from math import log

import pytest
import torch

from rescind.algorithms.core.standing import standing


def test_margins_and_ranks_by_hand():
    outputs = torch.tensor([[3.0, 1, 2]] * 3 + [[0.0, 0, 0], [torch.nan, 0, 0]])
    margins, ranks = standing(outputs, torch.tensor([0, 1, -1, 2, 1]))
    assert margins[:4].tolist() == [1, -2, -1, 0]
    assert ranks[:4].tolist() == pytest.approx([0, log(3), log(3), log(3)])
    assert margins[4].isnan() and ranks[4].isnan()
    assert [found.item() for found in standing(torch.ones(1, 1), torch.tensor([0]))] == [0, 0]


def test_a_temperature_scales_the_margins_and_no_increasing_function_moves_the_ranks():
    generator = torch.Generator().manual_seed(0)
    outputs, answers = torch.randn(200, 7, generator=generator, dtype=torch.float64), torch.arange(200) % 7
    margins, ranks = standing(outputs, answers)
    assert torch.allclose(standing(outputs / 64 + outputs[:, :1], answers)[0], margins / 64)
    for changed in (outputs**3, outputs.tanh(), outputs.softmax(dim=1), outputs * (1 + outputs[:, :1].abs())):
        assert torch.equal(standing(changed, answers)[1], ranks)
