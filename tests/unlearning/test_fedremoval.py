import numpy as np
import pyarrow as pa
import pytest
import torch

from rescind.algorithms.archive import client_key
from rescind.algorithms.federation.fedavg import average, collect_gradients
from rescind.algorithms.federation.partition import placed
from rescind.algorithms.unlearning.applying import apply
from rescind.algorithms.unlearning.registry import configured
from rescind.domain.errors import InputError
from support.federations import Trained, next_erasure, params_with, selector, visits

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
    assert not any(client_key("c0") in name for name in erasure.archive.names(""))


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
