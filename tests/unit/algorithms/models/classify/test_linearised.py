import pyarrow as pa
import pytest
import torch

from rescind.algorithms.core.conjugate_gradient import conjugate_gradient
from rescind.algorithms.core.model import Model
from rescind.algorithms.federation.scope import Part
from rescind.algorithms.models.classify.curvature import Curvature
from rescind.algorithms.models.classify.task import Classify
from rescind.domain.errors import InputError
from support.federations import Trained, federation_of, params_with
from support.pictures import LINEARISED, digit_images


@pytest.fixture(scope="module", params=["mlp", "cnn"])
def trained(request, tmp_path_factory):
    params = params_with({**LINEARISED, "model.head": request.param, "model.pretrain_steps": 150})
    return Trained(digit_images(300, classes=3), params, tmp_path_factory.mktemp("linearised"))


def random_like(tensor, seed=0):
    return torch.randn(tensor.shape, dtype=tensor.dtype, generator=torch.Generator().manual_seed(seed))


def network_outputs(task, weights, features):
    return task.head.network.outputs(task.layout.unflatten(weights), features)


def public(trained):
    return trained.federation.server.records(trained.model.task, Part.PUBLIC)


def test_it_is_the_network_at_the_pretrained_weights_and_its_tangent_elsewhere(trained):
    task, features = trained.model.task, public(trained)["features"]
    anchor = task.initial_weights(0)
    assert torch.equal(task.outputs(anchor, features), network_outputs(task, anchor, features))
    far = random_like(anchor)
    ahead, behind = (network_outputs(task, anchor + side * 1e-6 * far, features) for side in (1, -1))
    tangent = network_outputs(task, anchor, features) + (ahead - behind) / 2e-6
    torch.testing.assert_close(task.outputs(anchor + far, features), tangent, rtol=0, atol=1e-6)
    assert not torch.allclose(tangent, network_outputs(task, anchor + far, features), atol=0.1)


def test_pretraining_learns_and_fedavg_lowers_the_clients_loss(trained):
    task, anchor = trained.model.task, trained.model.task.initial_weights(0)
    assert task.assess(anchor, trained.federation.server.records(task, Part.TEST)).metrics["accuracy"].mean() > 0.8
    records = [site.records(task) for site in trained.federation.pool.host.sites.values()]
    before, after = (
        sum(len(own) * task.objective(at, own) for own in records) for at in (anchor, trained.model.weights)
    )
    assert after < before


def test_the_matrix_free_hessian_and_its_solve_match_dense_ones(trained):
    task, records = trained.model.task, public(trained)
    jacobian = torch.func.jacrev(lambda at: network_outputs(task, at, records["features"]))(task.initial_weights(0))
    jacobian = jacobian.flatten(0, 1)
    hessian = jacobian.T @ jacobian / len(records) + task.ridge * torch.eye(task.layout.size, dtype=torch.float64)
    curvature, vector = Curvature.of(task, records["features"]), random_like(trained.model.weights)
    torch.testing.assert_close(curvature.times(vector), hessian @ vector, rtol=0, atol=1e-12)
    torch.testing.assert_close(curvature.solve(vector, 1e-12), torch.linalg.solve(hessian, vector), rtol=0, atol=1e-8)
    assert 0.9 < task.default_learning_rate * torch.linalg.eigvalsh(hessian)[-1] < 1.2


def test_the_pretrained_weights_are_saved_with_the_model(trained, tmp_path):
    model, rows = trained.model, trained.federation.server.rows(Part.TEST)
    model.save(tmp_path)
    for task in (Model.load(tmp_path).task, model.task.without_erased_values(trained.federation)):
        assert task.digest == model.task.digest
        scores = task.predict(model.weights, rows)["score_1"]
        assert (scores == model.task.predict(model.weights, rows)["score_1"]).all()


def test_pretraining_depends_on_the_public_records_alone(tmp_path):
    params, records = params_with(LINEARISED), digit_images(100, classes=3)

    def pretrained(name, relabelled_split):
        rows = records.to_pylist()
        next(row for row in rows if row["split"] == relabelled_split and row["label"] == "0")["label"] = "1"
        return Classify.fit(params, federation_of(pa.Table.from_pylist(rows), params, tmp_path / name)).digest

    assert pretrained("a", "train") == pretrained("b", "test") != pretrained("c", "public")


@pytest.mark.parametrize("change", [{"model.head": "softmax"}, {"model.fit_on": "clients"}, {"model.ridge": 0}])
def test_settings_that_cannot_be_linearised_are_refused(change):
    with pytest.raises(InputError, match="linearise"):
        params_with(LINEARISED | change)


def test_conjugate_gradients_take_one_step_with_an_exact_preconditioner_and_stop_at_the_cap():
    root = random_like(torch.empty(12, 12, dtype=torch.float64))
    matrix, target, calls = root @ root.T + 0.1 * torch.eye(12), random_like(root[0], seed=1), []

    def solve(target=target, max_steps=100, **more):
        calls.clear()
        times = lambda vector: calls.append(vector) or matrix @ vector  # noqa: E731
        return conjugate_gradient(times, target, tolerance=1e-9, max_steps=max_steps, **more)

    expected = torch.linalg.solve(matrix, target)
    torch.testing.assert_close(solve(), expected)
    assert 12 <= len(calls) <= 18
    torch.testing.assert_close(solve(precondition=lambda residual: torch.linalg.solve(matrix, residual)), expected)
    assert len(calls) == 1
    assert not torch.allclose(solve(max_steps=3), expected) and len(calls) == 3
    assert not solve(torch.zeros_like(target)).any()
