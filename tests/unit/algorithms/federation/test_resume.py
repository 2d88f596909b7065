import pytest

from rescind.algorithms.certification.accountant import PrivacyAccountant
from rescind.algorithms.core.state_store import StateStore
from rescind.algorithms.federation.resume import Resumption
from rescind.algorithms.training import train
from rescind.algorithms.unlearning.registry import hooks_for
from support.federations import federation_of, params_with, visits

SAMPLED = {"model.head": "mlp", "federation.rounds": 5, "federation.client_fraction": 0.5}
CERTIFIED = {"model.head": "softmax", "model.fit_on": "public", "federation.rounds": 5}
CERTIFIED |= {"certification.mode": "full_batch", "certification.sigma": 0.1}


def stop_in_round_four(finished):
    if finished.index == 3:
        raise KeyboardInterrupt


def contents(state_store):
    """All that does not depend on fresh noise."""
    account = PrivacyAccountant.load(state_store)
    names = [name for name in state_store.names("") if name.startswith(("history", "checkpoints"))]
    tensors = {name: [tensor.tolist() for tensor in state_store.get(name).tensors.values()] for name in names}
    return tensors, account and account.unnoised.tolist()


@pytest.mark.parametrize("settings", [SAMPLED, CERTIFIED])
@pytest.mark.parametrize(("key", "rounds_left"), [("the same", [3, 4]), ("another", [0, 1, 2, 3, 4])])
def test_a_stopped_training_goes_on_to_the_same_result_unless_anything_changed(tmp_path, settings, key, rounds_left):
    params, rounds, saved = params_with(settings), [], tmp_path / "saved"
    federation, hooks = federation_of(visits(), params, tmp_path), hooks_for(params)
    whole, lost, resumed = (StateStore(tmp_path / name) for name in ("whole", "lost", "resumed"))
    unbroken = train(federation, params, whole, hooks)
    with pytest.raises(KeyboardInterrupt):
        train(federation, params, lost, hooks, [stop_in_round_four], Resumption(saved, "the same"))

    model = train(
        federation, params, resumed, hooks, [lambda finished: rounds.append(finished.index)], Resumption(saved, key)
    )
    assert (rounds, model.rounds, list(saved.iterdir())) == (rounds_left, 5, [])
    assert contents(resumed) == contents(whole) and contents(whole)[0]
    assert (model.digest == unbroken.digest) is (settings is SAMPLED)
