import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pytest
import torch
from sklearn.linear_model import Ridge

from rescind.algorithms.core.state_store import client_key
from rescind.algorithms.federation.scope import Part
from rescind.algorithms.unlearning.apply import apply
from rescind.algorithms.unlearning.registry import configured
from rescind.domain.errors import CheckFailed, Refusal
from rescind.domain.schema import IDENTIFYING_COLUMN
from support.federations import Trained, next_erasure, params_with, selector, visits

PARAMS = params_with()
EXACT = configured("exact", PARAMS)


def without(records, kind, value):
    return records.filter(pc.not_equal(records[IDENTIFYING_COLUMN[kind]], value))


def edited(records, column, subject, value):
    chosen = pc.equal(records["subject"], subject)
    return records.set_column(
        records.schema.get_field_index(column), column, pc.if_else(chosen, value, records[column])
    )


def training_rows(trained):
    return pa.concat_tables(site.rows(Part.RETAINED) for site in trained.federation.pool.host.sites.values())


def assert_same_model(model, fresh):
    assert model.task.preprocessor.close_to(fresh.task.preprocessor)
    torch.testing.assert_close(model.weights, fresh.weights, rtol=0, atol=1e-10)


@pytest.mark.parametrize("fit_on", ["clients", "public"])
def test_the_closed_form_is_ridge_regression_on_the_pooled_rows(tmp_path, fit_on):
    trained = Trained(visits(), params_with({"model.fit_on": fit_on}), tmp_path)
    task = trained.model.task
    encoded = task.encode(training_rows(trained), trained.federation.server.cache)
    features, targets = encoded["features"].numpy(), np.eye(3)[encoded["label"]]
    oracle = Ridge(alpha=task.ridge * len(features), fit_intercept=False).fit(features, targets)
    np.testing.assert_allclose(trained.model.weights.numpy(), oracle.coef_.ravel(), atol=1e-9)


@pytest.mark.parametrize(("kind", "column"), IDENTIFYING_COLUMN.items())
def test_each_kind_of_request_gives_the_fresh_model_and_asks_only_forget_clients(tmp_path, kind, column):
    trained = Trained(visits(), PARAMS, tmp_path / "all")
    value = training_rows(trained)[column][0].as_py()
    applied = apply(EXACT, trained.erasure(selector(kind, value)))
    assert_same_model(applied.outcome.model, Trained(without(visits(), kind, value), PARAMS, tmp_path / "fresh").model)
    assert applied.contacted == {"client": set(), "class": {"c0", "c1", "c2", "c3"}}.get(kind, {"c0"})
    assert applied.outcome.guarantee.evidence["distance_to_fresh_weights_at_most"] < 1e-8


@pytest.mark.parametrize(
    ("column", "value"),
    [
        ("feature:ward", "rare"),
        ("feature:count", "many"),
        ("label", "own"),
        ("feature:level", None),
        ("feature:dose", 1e7),
    ],
)
def test_what_only_the_subject_brought_into_preprocessing_goes_with_them(tmp_path, column, value):
    subject = training_rows(Trained(visits(), PARAMS, tmp_path / "probe"))["subject"][0].as_py()
    records = edited(visits(), column, subject, pa.scalar(value, visits()[column].type))
    trained = Trained(records, PARAMS, tmp_path / "all")
    erasure = trained.erasure(selector("subject", subject))
    model = apply(EXACT, erasure).outcome.model
    assert not model.task.preprocessor.close_to(trained.model.task.preprocessor)
    assert_same_model(model, Trained(without(records, "subject", subject), PARAMS, tmp_path / "fresh").model)
    if isinstance(value, str):
        assert not any(f'"{value}\\"'.encode() in path.read_bytes() for path in erasure.state_store.folder.rglob("*.*"))


def test_exact_after_an_inexact_erasure_is_exact_again(tmp_path):
    trained = Trained(visits(), PARAMS, tmp_path / "all")
    subject = training_rows(trained)["subject"][0].as_py()
    first = trained.erasure(selector("subject", subject))
    second = next_erasure(first, apply(configured("finetune", PARAMS), first).outcome, selector("client", "c2"))
    applied = apply(EXACT, second)
    retained = without(without(visits(), "subject", subject), "client", "c2")
    assert_same_model(applied.outcome.model, Trained(retained, PARAMS, tmp_path / "fresh").model)
    assert (applied.outcome.guarantee.kind, applied.contacted) == ("exact", set())


def test_statistics_that_do_not_fit_the_rows_get_no_guarantee(tmp_path):
    erasure = Trained(visits(), PARAMS, tmp_path).erasure(selector("client", "c0"))
    name = f"statistics/{client_key('c1')}"
    entry = erasure.state_store.get(name)
    erasure.state_store.put(name, {**entry.tensors, "mixed": entry.tensors["mixed"] * 1.001}, **entry.about)
    with pytest.raises(CheckFailed, match="do not fit"):
        apply(EXACT, erasure)


def test_other_heads_are_refused(tmp_path):
    trained = Trained(visits(), params_with({"model.head": "softmax", "federation.rounds": 1}), tmp_path)
    with pytest.raises(Refusal, match=r"model\.head=ridge"):
        apply(EXACT, trained.erasure(selector("client", "c0")))
