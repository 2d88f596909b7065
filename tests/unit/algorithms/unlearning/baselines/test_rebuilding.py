from dataclasses import replace

import pyarrow.compute as pc
import pytest
import torch
from torch.testing import assert_close

from rescind.algorithms.core.model import Model
from rescind.algorithms.core.state_store import client_key
from rescind.algorithms.federation.fedavg import Update, collect_updates, fedavg
from rescind.algorithms.unlearning.baselines.federaser import calibrated
from rescind.algorithms.unlearning.history import History
from rescind.domain.errors import Refusal
from support.erasures import outcome_of, record_selectors, with_lock
from support.federations import Trained, next_erasure, params_with, selector, visits

C0 = selector("client", "c0")


def untrained(erasure):
    return Model(erasure.model.task, erasure.model.task.initial_weights(erasure.params.seed))


def test_a_calibrated_update_has_the_fresh_direction_and_the_stored_length():
    stored = Update(torch.tensor([0.0, 10]), 7)
    assert_close(calibrated(Update(torch.tensor([3.0, -4]), 7), stored).vector, torch.tensor([6.0, -8]))
    assert not calibrated(Update(torch.zeros(2), 7), stored).vector.any()


def test_federaser_by_hand(retrieval):
    erasure = retrieval.erasure(C0)
    federation, schedule = erasure.federation, erasure.schedule
    # Its first step is retraining's first round.
    model = replace(fedavg(federation, untrained(erasure), schedule, 1), rounds=2)
    fresh = collect_updates(federation, model, replace(schedule, local_epochs=1), federation.clients())
    expected = model.weights.clone()
    for name, update in fresh.items():
        length = History().update(erasure.state_store, name, 2).vector.norm()
        expected += update.records / federation.count() * length * update.vector / update.vector.norm()
    assert_close(outcome_of("federaser", erasure, interval=2, epoch_share=0.5).model.weights, expected)


@pytest.mark.parametrize("whole_client", [True, False])
def test_a_forget_client_s_stored_updates_play_no_part(retrieval, whole_client):
    request = [C0] if whole_client else record_selectors(retrieval.federation, "c0", 5)
    spoiled = retrieval.erasure(*request)
    names = [name for name in spoiled.state_store.names("history") if client_key("c0") in name]
    for name in names:
        entry = spoiled.state_store.get(name)
        spoiled.state_store.put(name, {key: tensor * torch.nan for key, tensor in entry.tensors.items()}, **entry.about)
    assert len(names) == 4
    expected = outcome_of("federaser", retrieval.erasure(*request)).model.weights
    assert torch.equal(outcome_of("federaser", spoiled).model.weights, expected)


def test_when_every_client_is_a_forget_client_a_full_replay_is_retraining(retrieval):
    erasure = retrieval.erasure(selector("class", "low"))
    expected = fedavg(erasure.federation, untrained(erasure), erasure.schedule, 4).weights
    assert torch.equal(outcome_of("federaser", erasure, interval=1).model.weights, expected)


def test_with_sampled_clients_each_round_is_replayed_by_retraining_s_clients(tmp_path):
    settings = {"federation.rounds": 1, "federation.client_fraction": 0.5, "erase.methods": ["federaser"]}
    trained = Trained(visits(200), params_with({"model.head": "softmax", **settings}), tmp_path)
    for client in trained.federation.clients():
        erasure = trained.erasure(selector("client", client))
        expected = fedavg(erasure.federation, untrained(erasure), erasure.schedule, 1).weights
        assert_close(outcome_of("federaser", erasure).model.weights, expected)


def test_a_short_retrain_is_a_fresh_short_run_and_is_not_called_exact(softmax, tmp_path):
    erasure = with_lock(softmax.erasure(C0))
    outcome = outcome_of("shortretrain", erasure, rounds=2, step_scale=0.5)
    short = replace(softmax.params, federation=replace(softmax.params.federation, rounds=2, learning_rate=0.5))
    fresh = Trained(visits(400).filter(pc.field("client") != "c0"), short, tmp_path)
    assert outcome.model.digest == fresh.model.digest
    assert (outcome.guarantee.kind, outcome.from_scratch, outcome.model.lock) == ("empirical", True, None)
    assert "2 of training's 4 rounds" in outcome.guarantee.statement
    assert erasure.state_store.names("") == fresh.state_store.names("")
    for name in fresh.state_store.names(""):
        assert_close(erasure.state_store.get(name).tensors, fresh.state_store.get(name).tensors, rtol=0, atol=0)


def test_a_short_retrain_is_never_longer_than_training(softmax):
    assert outcome_of("shortretrain", softmax.erasure(C0), rounds=50).model.rounds == 4


def test_state_that_assumes_the_full_run_is_not_stored_after_a_short_one(tmp_path):
    params = params_with({"model.solver": "fedavg", "federation.rounds": 3, "erase.methods": ["fedremoval"]})
    erasure = Trained(visits(200), params, tmp_path).erasure(C0)
    outcome = outcome_of("shortretrain", erasure, rounds=1)
    assert "refused until a full training" in outcome.warnings[0]
    with pytest.raises(Refusal, match="did not store"):
        outcome_of("fedremoval", next_erasure(erasure, outcome, selector("client", "c1")))
