"""The loss cap and the falling steps, which speech turns on."""

from dataclasses import replace

import pytest
from torch.testing import assert_close

from rescind.algorithms.federation.scope import Part
from rescind.algorithms.unlearning.stepwise import loop as walk
from rescind.algorithms.unlearning.stepwise.steps import Step
from rescind.domain.goals import Goal
from support.erasures import outcome_of, records_at
from support.federations import Trained, params_with, selector
from support.speech import TRANSCRIBE, spoken


@pytest.fixture(scope="module")
def erasure(tmp_path_factory):
    trained = Trained(spoken(), params_with(TRANSCRIBE | {"federation.rounds": 0}), tmp_path_factory.mktemp("speech"))
    return trained.erasure(selector("client", "c0"))


def test_records_past_the_cap_add_nothing_to_the_ascent(erasure):
    task, weights, records = erasure.model.task, erasure.model.weights, records_at(erasure, "c0", Part.FORGET)
    losses = task.losses(weights, records)
    cap = losses.mean().item()
    below = records.take(losses < cap)
    expected = Step(task, below, records).forget_gradient(weights) * len(below) / len(records)
    assert_close(Step(task, records, records, loss_cap=cap).ascent(weights), expected)


@pytest.mark.parametrize(
    ("goal", "expected"),
    [
        (Goal.SUPPRESS, [(2, 0.02, 4), (2, 0.02, 4), (2, 0.015, 4), (2, 0.005, 4)]),
        (Goal.MATCH_RETRAIN, [(2, 0.02, float("inf"))] * 4),
    ],
)
def test_only_a_suppression_is_capped_and_settles_within_max_steps(erasure, monkeypatch, goal, expected):
    turns, take_turn = [], walk.take_turn

    def noted(site, **given):
        turns.append((len(given["seeds"]), pytest.approx(given["optimiser"].learning_rate), given["loss_cap"]))
        return take_turn(site, **given)

    monkeypatch.setattr(walk, "take_turn", noted)
    outcome = outcome_of("orthograd", replace(erasure, goal=goal), max_steps=8, check_every=2, early_stop=False)
    assert (turns, outcome.details["steps"]) == (expected, 8)
