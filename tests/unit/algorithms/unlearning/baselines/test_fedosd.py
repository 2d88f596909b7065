from dataclasses import replace
from math import log, sqrt

import pytest
import torch
from torch.nn.functional import one_hot
from torch.testing import assert_close

from rescind.algorithms.federation.fedavg import collect_updates
from rescind.algorithms.unlearning.baselines.fedosd import orthogonal_step, unlearning_losses
from rescind.domain.errors import Refusal
from support.erasures import outcome_of, records_at, with_lock
from support.federations import Trained, params_with, selector, visits

C0 = selector("client", "c0")
ONE_ROUND = {"rounds": 1, "step_scale": 1, "recovery_rounds": 0, "recovery_step_scale": 1}


def retained_updates(erasure, model):
    updates = collect_updates(erasure.federation, model, erasure.schedule, erasure.federation.clients())
    return torch.stack([update.vector for update in updates.values()])


def test_the_direction_by_hand():
    step = orthogonal_step(torch.tensor([1.0, 1, 0]), torch.tensor([[1.0, 0, 0]]))
    assert_close(step, torch.tensor([0, sqrt(2), 0]))


@pytest.mark.parametrize("scale", [1e-8, 1, 1e6])
def test_the_direction_is_orthogonal_at_any_scale_with_repeated_tiny_and_zero_rows(scale):
    generator = torch.Generator().manual_seed(0)
    update, rows = torch.randn(30, generator=generator), torch.randn(5, 30, generator=generator)
    others = torch.cat([rows[:4], rows[:1] * 3, rows[4:] * 1e-7, torch.zeros(1, 30)])
    step = orthogonal_step(update * scale, others * scale) / scale
    rest = update - rows.T @ torch.linalg.lstsq(rows.T, update[:, None]).solution[:, 0]
    assert_close(step, rest * update.norm() / rest.norm(), atol=1e-5, rtol=0)


def test_an_update_inside_the_span_gives_no_step():
    rows = torch.randn(3, 8, generator=torch.Generator().manual_seed(0))
    assert not orthogonal_step(rows[0] - 2 * rows[2], rows).any()
    assert not orthogonal_step(torch.zeros(8), rows).any()


def test_the_unlearning_loss_is_bounded_and_rises_with_the_true_label_s_probability(softmax):
    erasure = softmax.erasure(C0)
    task, records = erasure.model.task, records_at(erasure, "c0")
    assert_close(unlearning_losses(task, task.initial_weights(0), records, 0), torch.full((len(records),), log(6 / 5)))
    extreme = unlearning_losses(task, erasure.model.weights * 1e4, records, 0)
    assert (extreme.min().item(), extreme.max().item()) == pytest.approx((0, log(2)))


def test_an_unlearning_round_by_hand(softmax):
    erasure = softmax.erasure(C0)
    records, start = records_at(erasure, "c0"), erasure.model.weights
    weights, features, targets = start, records["features"], one_hot(records["label"], 3)
    for _ in range(2):
        odds = (features @ weights.view(3, -1).T).softmax(dim=1)
        true = (odds * targets).sum(dim=1, keepdim=True)
        weights = weights - ((true / (2 - true) * (targets - odds)).T @ features).flatten() / 100
    basis = torch.linalg.qr(retained_updates(erasure, erasure.model).T.double()).Q.float()
    rest = weights - start - basis @ (basis.T @ (weights - start))
    expected = start + rest * (weights - start).norm() / rest.norm()
    assert_close(outcome_of("fedosd", erasure, **ONE_ROUND).model.weights, expected)


def test_under_a_lock_the_step_is_still_orthogonal_to_the_remaining_clients(retrieval):
    erasure = with_lock(retrieval.erasure(C0), directions=20)
    step = outcome_of("fedosd", erasure, **ONE_ROUND).model.weights - erasure.model.weights
    assert step.norm() > 0.01
    assert torch.cosine_similarity(retained_updates(erasure, erasure.model), step[None]).abs().max() < 1e-4


@pytest.mark.parametrize("project", ["always", "returning"])
def test_a_recovery_round_by_hand(softmax, project):
    erasure = softmax.erasure(C0)
    config = ONE_ROUND | {"step_scale": 0.1, "project": project}
    unlearned = outcome_of("fedosd", erasure, **config).model
    away = torch.nn.functional.normalize(unlearned.weights - erasure.model.weights, dim=0)
    updates = retained_updates(erasure, unlearned)
    along = updates @ away
    assert along.min() < 0 < along.max()
    turned = updates - (along if project == "always" else along.clamp(max=0))[:, None] * away
    turned *= (updates.norm(dim=1) / turned.norm(dim=1))[:, None]
    recovered = outcome_of("fedosd", softmax.erasure(C0), **config | {"recovery_rounds": 1}).model
    assert_close(recovered.weights, unlearned.weights + turned.mean(dim=0))


def test_when_the_other_clients_span_everything_a_warning_says_that_nothing_was_done(tmp_path):
    records = visits(400).select(["id", "subject", "label", "feature:level"])
    params = params_with({"model.head": "softmax", "federation.rounds": 1, "erase.methods": []})
    erasure = Trained(records, params, tmp_path).erasure(selector("client", "0"))
    outcome = outcome_of("fedosd", erasure, **ONE_ROUND)
    assert torch.equal(outcome.model.weights, erasure.model.weights)
    assert "did nothing" in outcome.warnings[0]


def test_a_ridge_head_is_refused(softmax):
    with pytest.raises(Refusal, match="probabilities"):
        outcome_of("fedosd", replace(softmax.erasure(C0), params=params_with({"model.solver": "fedavg"})))
