import pytest
import torch

from rescind.algorithms.core.forget_lock import ForgetLock
from rescind.algorithms.federation.local_sgd import LocalTrainingConfig, batches, gradient, train_locally
from support.pairs import embedding_pairs, federation_of, fitted, moved_weights, records_of

ROWS = embedding_pairs(60)


@pytest.fixture
def federation(tmp_path):
    return federation_of(ROWS, tmp_path)


@pytest.mark.parametrize("rows", [[4], [2, 2], [2, 7, 2, 9, 7], range(60)], ids=["one", "twins", "repeats", "many"])
def test_the_output_adapters_direct_gradient_is_autograds(federation, rows):
    task = fitted(federation)
    weights, batch = moved_weights(task), records_of(task, ROWS.take(list(rows)))
    expected = gradient(task.objective, weights, batch, 5)
    torch.testing.assert_close(task.direct_gradient(weights, batch, 5), expected, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("train_a", [False, True])
def test_local_training_equals_plain_steps_and_leaves_its_start_alone(federation, train_a):
    task = fitted(federation, train_a=train_a)
    start, records, schedule = (
        moved_weights(task),
        records_of(task, ROWS),
        LocalTrainingConfig(0, 0.01, 2, batch_size=16),
    )
    lock = ForgetLock.holding([torch.eye(task.layout.size)[:, :5]], start, pull=0.3)
    expected = start
    for batch, seed in batches(records, schedule, 3):
        expected = expected - 0.01 * gradient(task.objective, expected, batch, seed) - lock.penalty_step(expected)
    torch.testing.assert_close(train_locally(task, start, records, schedule, 3, lock), expected)
    assert torch.equal(start, moved_weights(task))
