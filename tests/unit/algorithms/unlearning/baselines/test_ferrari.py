from dataclasses import replace

import pytest
import torch
from torch.nn.functional import normalize
from torch.testing import assert_close

from rescind.algorithms.unlearning.baselines import ferrari
from rescind.algorithms.unlearning.baselines.ferrari import draw_noises, sensitivity
from rescind.domain.errors import Refusal
from support.erasures import RETRIEVE, outcome_of, records_at
from support.federations import params_with, selector

C0 = selector("client", "c0")


def test_a_linear_map_s_sensitivity_to_one_input_is_the_length_of_its_column():
    generator = torch.Generator().manual_seed(0)
    matrix, inputs = torch.tensor([[3.0, 0, 1], [4, 0, 2]]), torch.randn(4, 3, generator=generator)
    noises = draw_noises(inputs, 5, generator)
    for mask, expected in (([1, 0, 0], 5.0), ([0, 1, 0], 0.0), ([0, 0, 0], 0.0)):
        found = sensitivity(lambda values: values @ matrix.T, inputs, noises * torch.tensor(mask))
        assert_close(found, torch.full((4,), expected), atol=1e-3, rtol=0)


def test_the_noise_spans_the_paper_s_range_relative_to_each_record():
    inputs = torch.tensor([[0.01], [100.0]]).expand(2, 2000)
    sigmas = draw_noises(inputs, 200, torch.Generator().manual_seed(0)).std(dim=2) / inputs[:, 0]
    assert_close(sigmas[:, 0], sigmas[:, 1], rtol=0.1, atol=0)
    assert 0.04 < sigmas.min() < 0.1
    assert 0.9 < sigmas.max() < 1.1


def test_a_step_by_hand_has_no_gradient_through_the_perturbed_outputs(softmax, monkeypatch):
    monkeypatch.setattr(ferrari, "draw_noises", lambda inputs, samples, generator: 0.5 * inputs.flip(1)[None])
    erasure = softmax.erasure(C0)
    features, matrix = records_at(erasure, "c0")["features"], erasure.model.weights.view(3, -1)
    noises = 0.5 * features[:, :-1].flip(1)
    gradient = -(normalize(noises @ matrix[:, :-1].T) / noises.norm(dim=1, keepdim=True)).T @ features / 100
    outcome = outcome_of("ferrari", erasure, epochs=1, step_scale=0.1)
    assert_close(outcome.model.weights, (matrix - 0.1 * gradient).flatten())


def test_both_towers_move(retrieval):
    erasure = retrieval.erasure(C0)
    step = outcome_of("ferrari", erasure).model.weights - erasure.model.weights
    assert [bool(part.any()) for part in erasure.model.task.layout.unflatten(step).values()] == [True, True]


def test_adapters_inside_a_backbone_are_refused(retrieval):
    with pytest.raises(Refusal, match="depth=output"):
        outcome_of("ferrari", replace(retrieval.erasure(C0), params=params_with({**RETRIEVE, "model.lora.depth": 1})))
