from dataclasses import replace

import numpy as np
import pyarrow as pa
import pytest
import torch

from rescind.algorithms.certification.solver import converge
from rescind.algorithms.core.state_store import client_key
from rescind.algorithms.federation.fedavg import average, collect_gradients
from rescind.algorithms.federation.partition import placed
from rescind.algorithms.federation.scope import Part
from rescind.algorithms.models.classify import curvature
from rescind.algorithms.unlearning.apply import apply
from rescind.algorithms.unlearning.fedremoval.distance import distance_at_most
from rescind.algorithms.unlearning.registry import configured
from rescind.domain.errors import InputError, Refusal, RetrainNeeded
from support.federations import Trained, federation_of, next_erasure, params_with, selector, visits
from support.pictures import LINEARISED, digit_images

SOLVERS = ["auto", "fedavg"]


def settings(solver, **more):
    return params_with({"model.solver": solver, "federation.rounds": 2, "erase.methods": ["fedremoval"], **more})


def with_public_copy(records, params, keep):
    """The server holds a copy of the training rows that `keep` accepts, and no other public record."""
    rows = [row for row in placed(records, params).to_pylist() if row["split"] != "public"]
    copies = [row for row in rows if row["split"] == "train" and keep(row)]
    server = [{**row, "id": "p" + row["id"], "subject": "p", "client": None, "split": "public"} for row in copies]
    return pa.Table.from_pylist(rows + server)


def gradient_norm(erasure, model):
    return average(collect_gradients(erasure.federation, model).values()).norm()


@pytest.mark.parametrize("solver", SOLVERS)
def test_with_the_retained_rows_as_public_data_the_step_lands_on_the_optimum(tmp_path, solver):
    params = settings(solver)
    trained = Trained(with_public_copy(visits(), params, lambda row: row["client"] != "c0"), params, tmp_path)
    erasure = trained.erasure(selector("client", "c0"))
    applied = apply(configured("fedremoval", params), erasure)
    assert gradient_norm(erasure, applied.outcome.model) < 1e-10 < 1e-3 < gradient_norm(erasure, trained.model)
    assert (applied.contacted, applied.outcome.warnings, applied.outcome.guarantee.kind) == (set(), (), "empirical")
    assert not any(client_key("c0") in name for name in erasure.state_store.names(""))


@pytest.mark.parametrize("solver", SOLVERS)
def test_a_second_request_accounts_for_the_first(tmp_path, solver):
    params, subjects = settings(solver), [f"s{number}" for number in range(1, 60, 4)]
    records = with_public_copy(visits(), params, lambda row: row["client"] != "c0" and row["subject"] not in subjects)
    method = configured("fedremoval", params)
    first = Trained(records, params, tmp_path).erasure(*(selector("subject", subject) for subject in subjects))
    earlier = apply(method, first)
    second = next_erasure(first, earlier.outcome, selector("client", "c0"))
    later = apply(method, second)
    assert (earlier.contacted, later.contacted) == ({"c1"}, set())
    assert gradient_norm(second, later.outcome.model) < 1e-10


@pytest.mark.parametrize("solver", SOLVERS)
def test_clients_that_joined_or_grew_since_training_are_asked_for_their_gradient(tmp_path, solver):
    params = settings(solver)
    rows = with_public_copy(visits(), params, lambda row: row["client"] != "c0").to_pylist()
    earlier = [row for place, row in enumerate(rows) if row["client"] != "c3" and (row["client"] != "c2" or place > 99)]
    erasure = Trained(pa.Table.from_pylist(earlier), params, tmp_path / "then").erasure(selector("client", "c0"))
    grown = federation_of(pa.Table.from_pylist(rows), params, tmp_path / "now").within(erasure.federation.scope)
    erasure = replace(erasure, federation=grown)
    applied = apply(configured("fedremoval", params), erasure)
    assert applied.contacted == {"c2", "c3"}
    assert gradient_norm(erasure, applied.outcome.model) < 1e-10


@pytest.mark.parametrize(("public", "harmful"), [(0.015, True), (0.3, False)])
def test_it_warns_when_the_step_moves_away_from_retraining(tmp_path, public, harmful):
    random = np.random.default_rng(0)
    columns = {f"feature:x{number}": random.normal(size=2000) for number in range(40)}
    records = pa.table({**visits(2000).select(["id", "subject", "client", "label"]).to_pydict(), **columns})
    params = settings("auto", **{"data.splits.public": public})
    trained = Trained(records, params, tmp_path)
    erasure = trained.erasure(selector("client", "c0"))
    outcome = apply(configured("fedremoval", params), erasure).outcome
    optimum = apply(configured("retrain", params), trained.erasure(selector("client", "c0"))).outcome.model.weights
    assert bool(torch.dist(outcome.model.weights, optimum) > torch.dist(trained.model.weights, optimum)) is harmful
    assert bool(outcome.warnings) is harmful


def test_no_public_records_is_an_error(tmp_path):
    params = settings("auto", **{"data.splits.public": 0})
    with pytest.raises(InputError, match="public split"):
        apply(configured("fedremoval", params), Trained(visits(), params, tmp_path).erasure(selector("client", "c0")))


TIGHT = {"methods.fedremoval.solver_tolerance": 1e-12}


def removal(trained, *selectors):
    erasure = trained.erasure(*selectors)
    return erasure, apply(configured("fedremoval", trained.params), erasure)


def dense_gram(task, features):
    """mean JᵀJ, from the whole Jacobian."""
    jacobian = torch.func.jacrev(lambda at: task.outputs(at, features))(task.initial_weights(0)).flatten(0, 1)
    return jacobian.T @ jacobian / len(features)


def retained_problem(erasure):
    """The retained records' Hessian and optimum, by dense algebra on the pooled rows."""
    task, sites = erasure.model.task, erasure.federation.pool.host.sites.values()
    records = [site.within(erasure.federation.scope).records(task) for site in sites]
    features, labels = (torch.cat([own[name] for own in records]) for name in ("features", "label"))
    zero = torch.zeros_like(erasure.model.weights)
    hessian = dense_gram(task, features) + task.ridge * torch.eye(len(zero), dtype=zero.dtype)
    gradient = torch.func.grad(lambda at: task.losses(at, {"features": features, "label": labels}).mean())(zero)
    return hessian, torch.linalg.solve(hessian, -gradient)


@pytest.mark.parametrize("head", ["mlp", "cnn"])
def test_a_network_lands_on_the_optimum_from_any_weights_when_the_server_has_the_retained_rows(tmp_path, head):
    params = params_with({**LINEARISED, **TIGHT, "model.head": head})
    records = with_public_copy(digit_images(100, classes=3), params, lambda row: row["client"] != "c0")
    trained = Trained(records, params, tmp_path)
    anywhere = torch.randn(trained.model.weights.shape, generator=torch.Generator().manual_seed(0)).double()
    trained.hooks[0].after_training(trained.state_store, trained.federation, trained.model.with_weights(anywhere))
    erasure, applied = removal(trained, selector("client", "c0"))
    torch.testing.assert_close(applied.outcome.model.weights, retained_problem(erasure)[1], rtol=0, atol=1e-8)
    assert applied.outcome.guarantee.evidence["distance_to_optimum_at_most"] < 1e-7
    assert (applied.contacted, applied.outcome.guarantee.kind) == (set(), "empirical")


@pytest.mark.parametrize("model", [{}, {"model.head": "cnn"}, {"model.head": "ridge", "model.linearise": False}])
def test_the_error_obeys_its_identity_and_the_reported_bound(tmp_path, model):
    trained = Trained(digit_images(150, classes=3), params_with({**LINEARISED, **TIGHT, **model}), tmp_path)
    erasure, applied = removal(trained, selector("client", "c0"))
    task, (hessian, optimum) = trained.model.task, retained_problem(erasure)
    public = dense_gram(task, erasure.federation.server.records(task, Part.PUBLIC)["features"])
    public += task.ridge * torch.eye(len(public), dtype=public.dtype)
    error = applied.outcome.model.weights - optimum
    expected = torch.linalg.solve(public, (public - hessian) @ (trained.model.weights - optimum))
    torch.testing.assert_close(error, expected, rtol=0, atol=1e-10)
    evidence = applied.outcome.guarantee.evidence
    assert evidence["distance_to_optimum_at_most"] == pytest.approx((hessian @ error).norm().item() / task.ridge)
    assert 1e-3 < error.norm() <= evidence["distance_to_optimum_at_most"]


@pytest.mark.parametrize("fit_on", ["clients", "public"])
def test_the_bound_says_whether_its_optimum_is_that_of_retraining(tmp_path, fit_on):
    trained = Trained(
        digit_images(150, classes=3), params_with({"model.image_size": 8, "model.fit_on": fit_on}), tmp_path
    )
    erasure, applied = removal(trained, selector("client", "c0"))
    retrained = apply(configured("retrain", trained.params), trained.erasure(selector("client", "c0"))).outcome.model
    same = applied.outcome.guarantee.evidence["same_preprocessing_as_retraining"]
    assert same is torch.allclose(retrained.weights, retained_problem(erasure)[1]) is (fit_on == "public")


@pytest.mark.parametrize(("ridge", "harmful"), [(1e-4, True), (0.1, False)])
def test_it_warns_when_a_networks_step_raises_the_loss(tmp_path, ridge, harmful):
    trained = Trained(digit_images(150, classes=3), params_with({**LINEARISED, "model.ridge": ridge}), tmp_path)
    erasure, applied = removal(trained, selector("client", "c0"))
    hessian, optimum = retained_problem(erasure)
    before, after = (model.weights - optimum for model in (trained.model, applied.outcome.model))
    assert bool(after @ hessian @ after > before @ hessian @ before) is harmful
    assert any("too few" in warning for warning in applied.outcome.warnings) is harmful


def test_it_warns_when_the_solver_stops_early(tmp_path, monkeypatch):
    monkeypatch.setattr(curvature, "MAX_STEPS", 1)
    trained = Trained(digit_images(100, classes=3), params_with(LINEARISED), tmp_path)
    assert "solver stopped" in removal(trained, selector("client", "c0"))[1].outcome.warnings[-1]


def test_erasing_a_record_that_the_network_was_pretrained_on_needs_retraining(tmp_path):
    params, records = params_with(LINEARISED), digit_images(100, classes=3)
    trained = Trained(records, params, tmp_path / "all")
    row = records["split"].to_pylist().index("public")
    request = selector("record", f"r{row}")
    for name in ("fedremoval", "finetune"):
        with pytest.raises(RetrainNeeded, match="pretrained on"):
            apply(configured(name, params), trained.erasure(request, selector("client", "c0")))
    retrained = apply(configured("retrain", params), trained.erasure(request)).outcome.model
    fresh = Trained(pa.concat_tables([records[:row], records[row + 1 :]]), params, tmp_path / "fresh").model
    assert retrained.digest == fresh.digest
    assert not torch.equal(retrained.task.initial_weights(0), trained.model.task.initial_weights(0))


def test_a_network_that_is_not_linearised_is_refused(tmp_path):
    with pytest.raises(Refusal, match=r"model\.linearise=true"):
        Trained(digit_images(50), params_with({**LINEARISED, "model.linearise": False}), tmp_path)


@pytest.mark.parametrize("solver", SOLVERS)
def test_the_servers_own_bound_holds_and_asks_no_client(tmp_path, solver):
    trained = Trained(visits(), settings(solver), tmp_path)
    erasure = trained.erasure(selector("client", "c0"))
    applied = apply(configured("fedremoval", trained.params), erasure)
    model, evidence = applied.outcome.model, applied.outcome.guarantee.evidence
    distance = torch.dist(model.weights, converge(erasure.federation, model, 1e-10).weights)
    assert (applied.contacted, 0 < distance <= evidence["server_only_distance_at_most"]) == (set(), True)


def test_some_curvature_attains_the_servers_bound_and_none_passes_it():
    draws, ridge = torch.Generator().manual_seed(0), 0.1
    step, gradient = torch.randn(2, 2, generator=draws, dtype=torch.float64)
    roots = torch.randn(100_000, 2, 1, generator=draws, dtype=torch.float64) * 100
    exact = torch.linalg.solve(roots @ roots.mT + ridge * torch.eye(2), gradient.expand(len(roots), 2))
    assert 0.999 < (exact - step).norm(dim=1).max() / distance_at_most(step, gradient, ridge) <= 1 + 1e-6
