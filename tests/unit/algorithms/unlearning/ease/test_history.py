import pytest
import torch

from rescind.algorithms.core.state_store import StateStore
from rescind.algorithms.federation.scope import Scope
from rescind.algorithms.training import train
from rescind.algorithms.unlearning.history import History
from support.federations import federation_of, params_with, selector, visits

HISTORY = History()


def trained(folder, **federation_params):
    settings = {f"federation.{key}": value for key, value in {"rounds": 4, **federation_params}.items()}
    params = params_with({"model.head": "softmax", **settings})
    federation, state_store, rounds = federation_of(visits(240), params, folder), StateStore(folder / "state"), []
    return federation, state_store, rounds, train(federation, params, state_store, [HISTORY], [rounds.append])


@pytest.mark.parametrize("fraction", [1.0, 0.5])
def test_updates_and_checkpoints_are_those_of_training(tmp_path, fraction):
    federation, state_store, rounds, model = trained(tmp_path, client_fraction=fraction)
    for client in federation.clients():
        taken = [finished for finished in rounds if client in finished.updates]
        assert HISTORY.rounds(state_store, client) == [finished.index for finished in taken]
        for finished in taken:
            stored = HISTORY.update(state_store, client, finished.index)
            assert torch.equal(stored.vector, finished.updates[client].vector)
            assert stored.records == finished.updates[client].records
    indices, checkpoints = zip(*HISTORY.checkpoints(state_store), strict=True)
    assert indices == (0, 1, 2, 3, 4)
    torch.testing.assert_close(list(checkpoints), [*(finished.start for finished in rounds), model.weights])


def test_an_erasure_leaves_nothing_that_gives_the_forget_clients_update_back(tmp_path):
    federation, state_store, rounds, model = trained(tmp_path)
    HISTORY.after_erasure(state_store, federation.within(Scope(forget=frozenset([selector("client", "c1")]))), model)
    assert HISTORY.rounds(state_store, "c1") == []
    assert HISTORY.rounds(state_store, "c0") == [0, 1, 2, 3]
    allowed = [
        rounds[0].start,
        *(u.vector for finished in rounds for name, u in finished.updates.items() if name != "c1"),
    ]
    stored = [tensor for name in state_store.names("") for tensor in state_store.get(name).tensors.values()]
    assert len(stored) == len(allowed)
    assert all(any(torch.equal(tensor, known) for known in allowed) for tensor in stored)


def test_history_still_counts_as_stored_once_every_client_has_had_an_erasure(tmp_path):
    federation, state_store, rounds, model = trained(tmp_path)
    HISTORY.after_erasure(state_store, federation.within(Scope(forget=frozenset([selector("class", "mid")]))), model)
    assert state_store.has(HISTORY.name)
    [(index, weights)] = HISTORY.checkpoints(state_store)
    assert index == 0 and torch.equal(weights, rounds[0].start)


def test_training_of_no_rounds_stores_its_start(tmp_path):
    _, state_store, _, model = trained(tmp_path, rounds=0)
    assert torch.equal(HISTORY.initial_weights(state_store), model.weights)


def test_the_state_store_can_be_given_under_its_released_name(tmp_path):
    assert History().rounds(archive=StateStore(tmp_path), client="c0") == []
