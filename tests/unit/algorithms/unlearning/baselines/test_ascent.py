from dataclasses import replace

import pandas as pd
import pyarrow as pa
import pytest
import torch
from torch.nn.functional import one_hot
from torch.testing import assert_close

from rescind.algorithms.core.model import Model
from rescind.algorithms.core.task import Records
from rescind.algorithms.evaluation.metrics import calibration_half
from rescind.algorithms.federation.fedavg import fedavg
from rescind.algorithms.federation.scope import Part
from rescind.algorithms.federation.site import Site
from rescind.algorithms.unlearning.baselines.ewsga import Anchor, fisher_diagonal
from rescind.algorithms.unlearning.baselines.pga import Ball, reference_weights
from rescind.domain.errors import Refusal, RunFailed
from support.erasures import RETRIEVE, captioned, outcome_of, record_selectors, records_at
from support.federations import Trained, next_erasure, params_with, selector, visits

C0 = selector("client", "c0")
PLAIN = {"epochs": 1, "step_scale": 0.5, "clip": None, "early_stop": False}


def per_sample_gradients(weights, records):
    """Of softmax cross-entropy: (p − y)xᵀ."""
    features = records["features"]
    errors = (features @ weights.view(3, -1).T).softmax(dim=1) - one_hot(records["label"], 3)
    return (errors[:, :, None] * features[:, None]).flatten(1)


def loss_gradient(weights, records):
    return per_sample_gradients(weights, records).sum(dim=0) / 100


def test_a_step_of_ascent_is_the_step_size_times_the_gradient(softmax):
    erasure = softmax.erasure(C0)
    weights = erasure.model.weights
    expected = weights + 0.5 * loss_gradient(weights, records_at(erasure, "c0"))
    assert_close(outcome_of("gradascent", erasure, **PLAIN).model.weights, expected)


def test_each_forget_client_starts_from_the_last_one_s_weights(softmax):
    erasure = softmax.erasure(C0, *record_selectors(softmax.federation, "c2", 5))
    weights = erasure.model.weights
    for forget_client in ("c0", "c2"):
        weights = weights + 0.5 * loss_gradient(weights, records_at(erasure, forget_client))
    assert_close(outcome_of("gradascent", erasure, **PLAIN).model.weights, weights)


def test_a_clipped_step_keeps_its_direction(softmax):
    erasure = softmax.erasure(C0)
    full = loss_gradient(erasure.model.weights, records_at(erasure, "c0"))
    step = outcome_of("gradascent", erasure, **PLAIN | {"clip": 0.01}).model.weights - erasure.model.weights
    assert full.norm() > 0.01
    assert_close(step, 0.5 * 0.01 * full / full.norm())


def test_a_lone_pair_is_pushed_apart_against_retained_rivals(retrieval):
    erasure = retrieval.erasure(*record_selectors(retrieval.federation, "c1", 1))
    task, pair, rivals = erasure.model.task, records_at(erasure, "c1"), records_at(erasure, "c1", Part.RETAINED)
    after = outcome_of("gradascent", erasure, **PLAIN).model
    assert task.assess(after.weights, pair, rivals).losses > task.assess(erasure.model.weights, pair, rivals).losses


def test_joined_records_are_those_of_the_joined_rows(retrieval):
    records = records_at(retrieval.erasure(C0), "c0")
    single, several = (records.take((records["captions"] == count).nonzero()[:, 0]) for count in (1, 3))
    both = Records.joined([single.replacing(text=single["text"][:, :1]), several])
    assert torch.equal(both["text"], torch.cat([single["text"], several["text"]]))
    assert both.streams.tolist() == single.streams.tolist() + several.streams.tolist()


def test_the_ascent_stops_at_the_first_step_that_reaches_the_held_out_loss(softmax):
    seed = softmax.params.seed
    erasure = softmax.erasure(*record_selectors(softmax.federation, "c0", 12))
    parts = [records_at(erasure, "c0", part) for part in (Part.FORGET, Part.NON_MEMBERS)]
    members, others = (records.take(calibration_half(records.subjects, seed)) for records in parts)
    task, weights = erasure.model.task, erasure.model.weights
    for _ in range(200):
        weights = weights - 10 * loss_gradient(weights, parts[0])
    erasure = replace(erasure, model=erasure.model.with_weights(weights))

    steps, target = 0, task.losses(weights, others).mean()
    while steps < 500 and task.losses(weights, members).mean() < target:
        weights, steps = weights + 50 * loss_gradient(weights, parts[0]), steps + 1
    outcome = outcome_of("gradascent", erasure, epochs=500, step_scale=50, clip=None, early_stop=True)
    assert 0 < steps < 500
    assert (outcome.details["steps"], outcome.calibrated) == (steps, True)
    # Steps this long magnify rounding, which differs between processors.
    assert torch.dist(outcome.model.weights, weights) < 0.01 * torch.dist(erasure.model.weights, weights)


def test_pairs_are_measured_from_the_untrained_model_and_the_audit_s_half_plays_no_part(tmp_path, monkeypatch):
    settings = {"model.lora.rank": 32, "federation.learning_rate": 0.5, "federation.rounds": 10, "erase.methods": []}
    params = params_with({**RETRIEVE, **settings, "data.splits.holdout": 0.25})
    erasure = Trained(captioned(width=128), params, tmp_path).erasure(C0)
    parts = [records_at(erasure, "c0", part) for part in (Part.FORGET, Part.NON_MEMBERS)]
    members, others = (records.take(calibration_half(records.subjects, params.seed)) for records in parts)
    task, gallery = erasure.model.task, Records.joined([members, others])

    def gain(model, records):
        now, untrained = (
            task.assess(weights, records, gallery) for weights in (model.weights, task.initial_weights(0))
        )
        return (untrained.losses - now.losses).mean()

    config = {"epochs": 50, "step_scale": 1, "early_stop": True}
    expected = outcome_of("gradascent", erasure, **config)
    one_less = outcome_of("gradascent", erasure, epochs=expected.details["steps"] - 1, step_scale=1, early_stop=False)
    assert gain(expected.model, members) <= gain(erasure.model, others) < gain(one_less.model, members)

    read = Site.records

    def spoiled(site, task, part=Part.RETAINED):
        records = read(site, task, part)
        audited = ~calibration_half(records.subjects, params.seed) & (part is Part.NON_MEMBERS)
        return records.replacing(image=records["image"].masked_fill(audited[:, None], torch.nan))

    monkeypatch.setattr(Site, "records", spoiled)
    assert torch.equal(outcome_of("gradascent", erasure, **config).model.weights, expected.model.weights)


def test_an_imported_model_is_not_measured_from_itself(tmp_path):
    """Its untrained weights are the old model, from which the target would be met before the first step."""
    rows = pd.DataFrame(captioned().to_pydict()).assign(split=["train", "train", "holdout", "test", "train"] * 48)
    seen = rows.split == "train"
    rows.loc[seen, "text_embedding"] = rows.image_embedding[seen].map(lambda image: [image])
    params = params_with({**RETRIEVE, "federation.rounds": 0, "erase.methods": []})
    erasure = Trained(pa.table(rows.to_dict("list")), params, tmp_path).erasure(C0)
    assert outcome_of("gradascent", erasure, early_stop=True).details["steps"] > 0


def test_without_held_out_records_every_epoch_runs_and_a_warning_says_so(tmp_path):
    params = params_with({"data.splits.holdout": 0, "erase.methods": [], "federation.batch_size": 100})
    outcome = outcome_of("gradascent", Trained(visits(200), params, tmp_path).erasure(C0), epochs=3, early_stop=True)
    assert outcome.details["steps"] == 3
    assert "when to stop" in outcome.warnings[0]


def test_a_diverging_ascent_makes_no_model(tmp_path):
    erasure = Trained(visits(200), params_with({"erase.methods": []}), tmp_path).erasure(C0)
    with pytest.raises(RunFailed, match="step_scale"):
        outcome_of("gradascent", erasure, **PLAIN | {"epochs": 20, "step_scale": 1e30})


def test_the_fisher_diagonal_is_the_mean_of_squared_per_record_gradients(softmax):
    erasure = softmax.erasure(C0)
    model, records = erasure.model, records_at(erasure, "c0")
    expected = per_sample_gradients(model.weights, records).square().mean(dim=0)
    assert_close(fisher_diagonal(model.task, model.weights, records), expected)


def test_a_pair_s_fisher_term_comes_from_its_loss_within_the_batch(retrieval):
    erasure = retrieval.erasure(C0)
    model, batch = erasure.model, records_at(erasure, "c0").take(torch.arange(6))
    jacobian = torch.autograd.functional.jacobian(lambda weights: model.task.losses(weights, batch), model.weights)
    assert jacobian.any()
    assert_close(fisher_diagonal(model.task, model.weights, batch), jacobian.square().mean(dim=0))


def test_the_anchor_solves_the_implicit_step():
    centre, stiffness, moved = torch.tensor([1.0, 2, 3]), torch.tensor([0.0, 1, 1e6]), torch.tensor([5.0, 5, 5])
    held = Anchor(centre, stiffness)(moved)
    assert_close(held, torch.tensor([5, 3.5, 3.000002]))


@pytest.mark.parametrize(("source", "clients"), [("retained", ["c1", "c2", "c3"]), ("forgotten", ["c0"])])
def test_ewsga_by_hand(softmax, source, clients):
    erasure = softmax.erasure(C0)
    start = weights = erasure.model.weights
    part = Part.RETAINED if source == "retained" else Part.FORGET
    fisher = (
        torch.cat([per_sample_gradients(start, records_at(erasure, name, part)) for name in clients]).square().mean(0)
    )
    for _ in range(2):
        ascended = weights + 0.5 * loss_gradient(weights, records_at(erasure, "c0"))
        weights = (ascended + 0.5 * 40 * fisher * start) / (1 + 0.5 * 40 * fisher)
    outcome = outcome_of("ewsga", erasure, **PLAIN | {"epochs": 2}, penalty=40, fisher_on=source)
    assert_close(outcome.model.weights, weights)


def test_ewsga_without_a_penalty_is_gradascent(retrieval):
    plain = outcome_of("gradascent", retrieval.erasure(C0), **PLAIN)
    assert_close(outcome_of("ewsga", retrieval.erasure(C0), **PLAIN, penalty=0).model.weights, plain.model.weights)


def test_the_ball_projects_onto_its_surface():
    ball = Ball(torch.tensor([1.0, 1]), 5)
    assert_close(ball(torch.tensor([7.0, 9])), torch.tensor([4.0, 5]))
    assert_close(ball(torch.tensor([2.0, 3])), torch.tensor([2.0, 3]))


def test_the_reference_is_the_last_round_trained_without_the_departing_client(softmax):
    erasure = softmax.erasure(C0)
    task, schedule = erasure.model.task, erasure.schedule
    before_last = fedavg(softmax.federation, Model(task, task.initial_weights(0)), schedule, 3)
    expected = fedavg(erasure.federation, before_last, schedule, 1).weights
    assert_close(reference_weights(erasure), expected)
    assert_close(outcome_of("pga", erasure, radius=0, rounds=0).model.weights, expected)


@pytest.mark.parametrize("first", ["gradascent", "federaser", "fedosd", "finetune"])
def test_a_model_that_has_moved_on_since_training_is_its_own_reference(softmax, first):
    erasure = softmax.erasure(C0)
    second = next_erasure(erasure, outcome_of(first, erasure), selector("client", "c1"))
    assert torch.equal(reference_weights(second), second.model.weights)


def test_pga_by_hand(softmax):
    erasure = softmax.erasure(C0)
    records, centre = records_at(erasure, "c0"), reference_weights(erasure)
    first = loss_gradient(centre, records)
    weights = centre + 0.5 * first
    weights = weights + 0.5 * (0.9 * first + loss_gradient(weights, records))
    radius = 0.8 * (weights - centre).norm().item()
    assert 0.5 * first.norm() < radius
    ascended = replace(erasure.model, weights=centre + 0.8 * (weights - centre), rounds=5)
    expected = fedavg(erasure.federation, ascended, erasure.schedule, 2).weights
    fraction = radius / erasure.model.weights.norm().item()
    outcome = outcome_of("pga", erasure, **PLAIN | {"epochs": 2}, momentum=0.9, radius=fraction, rounds=2)
    assert_close(outcome.model.weights, expected)


@pytest.mark.parametrize("name", ["pga", "federaser", "shortretrain"])
def test_a_closed_form_model_has_no_rounds_to_work_from(tmp_path, name):
    with pytest.raises(Refusal, match=r"model\.solver=fedavg"):
        outcome_of(name, Trained(visits(200), params_with({"erase.methods": []}), tmp_path).erasure(C0))
