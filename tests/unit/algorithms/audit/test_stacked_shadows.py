"""Shadow heads trained together, against the same shadows trained one by one."""

import pickle
from dataclasses import replace

import pyarrow as pa
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.testing import assert_close

from rescind.algorithms.audit import shadows
from rescind.algorithms.audit import stacked_shadows as together
from rescind.algorithms.audit.cache import AuditCache
from rescind.algorithms.audit.shadows import Shadows
from rescind.algorithms.federation.pool import LocalPool
from rescind.domain.errors import RunFailed
from support.federations import Trained, params_with, selector, visits

BASE = {
    "model.head": "softmax",
    "federation.rounds": 2,
    "federation.batch_size": 12,
    "data.splits.holdout": 0.3,
    "audit.shadows": 4,
    "erase.methods": ["ease"],
}
CLIENT = [("client", "c1")]


def uneven_visits():
    """Subject s1 of client c1 alone has an outlier, a missing `level`, a ward, and a value in `flat` that differs."""
    rows = [{**row, "feature:flat": 1.0} for row in visits(240).to_pylist()]
    rows[2] |= {"feature:dose": 1e12, "feature:ward": "rare", "feature:flat": 2.0}
    rows[3] |= {"feature:level": None, "feature:ward": "rare"}
    return pa.Table.from_pylist(rows)


def one_subject_class():
    return pa.Table.from_pylist(
        [row | {"label": "lone"} if row["subject"] == "s1" else row for row in visits(240).to_pylist()]
    )


def shadows_of(erasure, folder):
    return Shadows(erasure, AuditCache(folder), torch.arange(1))


def erasure_of(records, overrides, asked, folder):
    return Trained(records, params_with(BASE | overrides), folder).erasure(*(selector(*request) for request in asked))


@pytest.mark.parametrize(
    ("records", "overrides", "asked", "widths"),
    [
        (uneven_visits, {"model.ridge": 0.05}, CLIENT, 2),
        (uneven_visits, {"model.head": "mlp", "model.hidden": [5, 4], "federation.client_fraction": 0.5}, CLIENT, 2),
        (one_subject_class, {}, CLIENT, 2),
        (lambda: visits(240), {"model.fit_on": "public", "data.splits.public": 0.2}, [("class", "mid")], 1),
        (lambda: visits(240), {"data.splits.holdout": 0.1}, [("subject", f"s{n}") for n in range(0, 30, 3)], 1),
    ],
)
def test_each_gets_the_model_and_the_state_that_it_would_alone(
    records, overrides, asked, widths, tmp_path, monkeypatch
):
    erasure, attempt = erasure_of(records(), overrides, asked, tmp_path), LocalPool.attempt
    expected = [shadow.trained() for shadow in shadows_of(erasure, tmp_path / "alone").each]
    assert len({model.digest for model, _ in expected}) == 4
    assert len({len(model.weights) for model, _ in expected}) == widths

    monkeypatch.setattr(shadows, "train", None)
    # As on Ray, where every job crosses to another process.
    monkeypatch.setattr(
        LocalPool, "attempt", lambda pool, job, own: attempt(pool, pickle.loads(pickle.dumps(job)), own)
    )
    stacked = shadows_of(erasure, tmp_path / "together")
    stacked.train()
    for shadow, (wanted, wanted_state) in zip(stacked.each, expected, strict=True):
        model, state_store = shadow.trained()
        assert (model.task.digest, model.rounds) == (wanted.task.digest, wanted.rounds)
        assert_close(model.weights, wanted.weights)
        assert state_store.names("") == wanted_state.names("") != []
        for name in state_store.names(""):
            assert state_store.get(name).about == wanted_state.get(name).about
            assert_close(state_store.get(name).tensors, wanted_state.get(name).tensors)


def test_stacks_that_memory_limits_give_the_same_scores(tmp_path, monkeypatch):
    erasure = erasure_of(visits(240), {}, CLIENT, tmp_path)
    expected = shadows_of(erasure, tmp_path / "one").losses()
    monkeypatch.setattr(together, "_ROUND_BYTES", 3 * erasure.model.weights.nbytes * 4)
    assert_close(shadows_of(erasure, tmp_path / "two").losses(), expected, rtol=1e-4, atol=1e-5)


def test_a_run_that_diverges_leaves_no_shadow(tmp_path):
    erasure = erasure_of(visits(240), {}, CLIENT, tmp_path)
    erasure = replace(erasure, params=params_with(BASE | {"federation.learning_rate": 1e30}))
    with pytest.raises(RunFailed, match="diverged"):
        shadows_of(erasure, tmp_path / "cache").losses()
    assert not list((tmp_path / "cache").rglob("*.safetensors"))


@pytest.mark.parametrize(
    "overrides",
    [
        {"model.head": "ridge"},
        {"model.clip_norm": 1.0},
        {"certification.mode": "sgd"},
        {"model.fine_tune": "lora"},
        {"model.head": "mlp", "model.linearise": True, "model.fit_on": "public"},
        {"task": "retrieve"},
    ],
)
def test_other_training_is_left_alone(overrides):
    assert not together.trains_together(params_with(BASE | overrides))


@settings(max_examples=60, deadline=None, derandomize=True, database=None)
@given(st.lists(st.floats(0, 1), min_size=1, max_size=4), st.integers(1, 40), st.integers(1, 9))
def test_every_head_meets_its_own_batches_in_order(shares, count, size):
    included = (
        torch.rand(len(shares), count, generator=torch.Generator().manual_seed(0)) < torch.tensor(shares)[:, None]
    )
    steps = list(together._aligned_batches(included, size))
    for head, row in enumerate(included):
        own = row.nonzero()[:, 0]
        expected = own.tensor_split(-(-len(own) // size)) if len(own) else ()
        taken = [(span.start, weights[head]) for span, weights in steps if weights[head].any()]
        assert len(taken) == len(expected)
        for (start, weights), batch in zip(taken, expected, strict=True):
            assert (start + weights.nonzero()[:, 0]).tolist() == batch.tolist()
            assert_close(weights[weights > 0], torch.full((len(batch),), 1 / len(batch)))
