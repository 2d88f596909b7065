"""Training, unlearning and retraining through the real trainer, with the batches coupled as in the proofs."""

from dataclasses import replace
from itertools import count

import numpy as np
import pyarrow as pa
import pytest
import torch
from scipy import stats

from rescind.algorithms.certification import rounds
from rescind.algorithms.certification.accountant import PrivacyAccountant
from rescind.algorithms.certification.proof_inputs import refuse_sigma_below_rounding
from rescind.algorithms.certification.trainer import train_unnoised
from rescind.algorithms.core.state_store import StateStore
from rescind.algorithms.federation.scope import Scope
from rescind.algorithms.training import train
from rescind.algorithms.unlearning.apply import apply
from rescind.algorithms.unlearning.method import Erasure
from rescind.algorithms.unlearning.registry import configured, hooks_for
from rescind.domain.certificates import Certificate
from rescind.domain.errors import InputError
from support.certified import CERTIFIED, visits_with_a_server
from support.federations import federation_of, next_erasure, params_with, selector

# So much noise covers any number of rounds. The tests look at the weights before it.
LOOSE = CERTIFIED | {"certification.sigma": 1e5, "certification.delta": 0.1, "certification.erasures": 2}


class Coupled:
    """Stands in for the secret source. A slot's record is the first of an endless uniform sequence that is retained."""

    def __init__(self, records, overrides, folder, monkeypatch):
        self.params = params_with(LOOSE | overrides)
        self.federation = federation_of(records, self.params, folder)
        self.task = train_unnoised(self.federation, params_with(LOOSE | overrides | {"federation.rounds": 0})).task
        self.state_store, self.monkeypatch = StateStore(folder / "state"), monkeypatch
        self.rounds = self.params.federation.rounds

    def play(self, federation, seed, tape):
        everyone, retained = self._streams(self.federation), self._streams(federation)
        place = {stream: position for position, stream in enumerate(retained)}
        tape = iter(tape)

        def positions(size, batch):
            assert size == len(retained)
            sequences = np.random.default_rng([seed, next(tape)]).choice(everyone, size=(batch, 40)).tolist()
            return [next(place[stream] for stream in sequence if stream in place) for sequence in sequences]

        self.monkeypatch.setattr(rounds, "secret_positions", positions)
        self.monkeypatch.setattr(rounds, "secret_seed", lambda: 1000 * seed + next(tape))

    def erase(self, seed, replayed, *steps):
        """Each step is (method, selectors). Returns the last one's distance from retraining, and its release."""
        hooks, fresh = hooks_for(self.params), count(self.rounds)
        self.play(self.federation, seed, path := list(range(self.rounds)))
        model, trained, erasure, outcome = (
            train(self.federation, self.params, self.state_store, hooks),
            path,
            None,
            None,
        )
        for name, selectors in steps:
            if erasure is None:
                scoped = self.federation.within(Scope(forget=frozenset(selectors)))
                erasure = Erasure(scoped, model, self.params, self.state_store, hooks)
            else:
                erasure = next_erasure(erasure, outcome, *selectors)
            replay = [next(fresh) for _ in range(replayed)]
            path = (trained[: self.rounds - replayed] if name == "r2d" else path) + replay
            self.play(erasure.federation, seed, replay)
            chosen = params_with({"methods.r2d.rewind": replayed, "methods.d2d.rounds": replayed})
            outcome = apply(configured(name, chosen), erasure).outcome
        self.play(erasure.federation, seed, path[-self.rounds :])
        accountant = PrivacyAccountant.load(self.state_store)
        if outcome.guarantee.kind == "certified":
            assert Certificate.from_json(outcome.guarantee.evidence).releases == accountant.releases
        retrained = train_unnoised(erasure.federation, self.params)
        return (accountant.unnoised - retrained.weights).norm().item(), accountant.releases[-1]

    def _streams(self, federation):
        replies = federation.run(lambda site: site.records(self.task).streams.tolist())
        return [stream for streams in replies.values() for stream in streams]


def departing_clients(mode, turn=0):
    if mode == "fedavg":
        return [selector("client", f"c{turn}")]
    return [selector("subject", f"s{subject}") for subject in range(14 * turn, 14 * turn + 14)]


MODES = pytest.mark.parametrize("mode", ["fedavg", "sgd", "full_batch"])
SMALL = {"federation.rounds": 10, "federation.batch_size": 16, "certification.local_steps": 2}


@MODES
@pytest.mark.parametrize(
    ("method", "model"),
    [
        ("r2d", {}),
        ("r2d", {"certification.radius": 0.5}),
        ("r2d", {"model.ridge": 0}),
        ("r2d", {"model.head": "ridge", "federation.learning_rate": 0.05}),
        ("d2d", {}),
        ("d2d", {"model.head": "ridge", "certification.radius": 0.3}),
        ("d2d", {"model.head": "ridge", "federation.learning_rate": 0.4}),
    ],
)
def test_every_coupled_run_is_within_every_bound(mode, method, model, tmp_path, monkeypatch):
    coupled = Coupled(visits_with_a_server(), SMALL | model | {"certification.mode": mode}, tmp_path, monkeypatch)
    for seed, replayed in enumerate([0, 3, 7]):
        distance, release = coupled.erase(seed, replayed, (method, departing_clients(mode)))
        assert release.errors() == []
        assert 0 < distance <= min(release.bounds().values())
    if radius := model.get("certification.radius"):
        assert PrivacyAccountant.load(coupled.state_store).unnoised.norm() == pytest.approx(radius, rel=0.1)


@MODES
def test_a_smooth_network_is_within_the_nonconvex_bound_on_its_estimates(mode, tmp_path, monkeypatch):
    network = {"model.head": "mlp", "model.activation": "smelu", "model.hidden": [8], "certification.mode": mode}
    coupled = Coupled(visits_with_a_server(), SMALL | network, tmp_path, monkeypatch)
    distance, release = coupled.erase(0, 4, ("r2d", departing_clients(mode)))
    assert not release.constants.convex
    assert 0 < distance <= release.sensitivity


@MODES
def test_rewinding_every_round_is_retraining(mode, tmp_path, monkeypatch):
    coupled = Coupled(visits_with_a_server(), SMALL | {"certification.mode": mode}, tmp_path, monkeypatch)
    distance, release = coupled.erase(0, 10, ("r2d", departing_clients(mode)))
    assert distance == 0 < release.sensitivity == release.rounding < 1e-9


def opposed(clients=4):
    """One class, and one client on the far side of the others. With a squared loss their gradients are opposite."""
    sides = [-1000.0] * 10 + [1000.0 + row for row in range(10 * (clients - 1))] + [-1.0, 1.0]
    rows = range(len(sides))
    return pa.table(
        {
            "id": [f"r{row}" for row in rows],
            "subject": [f"s{row}" for row in rows],
            "client": [f"c{row // 10}" for row in rows[:-2]] + [None, None],
            "split": ["train"] * (len(sides) - 2) + ["public"] * 2,
            "label": ["a"] * (len(sides) - 1) + ["b"],
            "feature:side": sides,
        }
    )


WORST = {
    "model.head": "ridge",
    "model.clip_norm": 0.1,
    "model.ridge": 1,
    "federation.learning_rate": 0.15,
    "federation.rounds": 24,
    "certification.local_steps": 2,
    "data.splits": {"test": 0, "holdout": 0},
}


@MODES
@pytest.mark.parametrize("method", ["r2d", "d2d"])
def test_the_worst_case_needs_more_than_half_the_bound(mode, method, tmp_path, monkeypatch):
    coupled = Coupled(opposed(), WORST | {"certification.mode": mode}, tmp_path, monkeypatch)
    for seed in range(3 if mode == "sgd" else 1):
        distance, release = coupled.erase(seed, 4, (method, [selector("client", "c0")]))
        assert 0.65 * release.sensitivity < distance <= release.sensitivity


def test_d2d_needs_its_head_start(tmp_path, monkeypatch):
    coupled = Coupled(opposed(10), WORST | {"federation.rounds": 12}, tmp_path, monkeypatch)
    distance, release = coupled.erase(0, 12, ("d2d", [selector("client", "c0")]))
    assert 0.6 * release.sensitivity < distance <= release.sensitivity


@MODES
@pytest.mark.parametrize("methods", [("r2d", "r2d"), ("r2d", "d2d"), ("d2d", "r2d"), ("d2d", "d2d")])
def test_a_second_erasure_counts_the_first_ones_records(mode, methods, tmp_path, monkeypatch):
    """The first takes the records that matter, and the second hardly changes the model."""
    coupled = Coupled(opposed(6), WORST | {"certification.mode": mode, "federation.rounds": 14}, tmp_path, monkeypatch)
    second = selector("client", "c1") if mode == "fedavg" else selector("record", "r10")
    distance, release = coupled.erase(0, 2, (methods[0], [selector("client", "c0")]), (methods[1], [second]))
    assert release.removed == (20 if mode == "fedavg" else 11)
    assert 0.15 * release.sensitivity < distance <= release.sensitivity


def test_sgd_draws_uniformly_with_replacement_across_unequal_clients(tmp_path):
    params = params_with(LOOSE | WORST)
    leaving = [selector("record", f"r{row}") for row in range(7)]
    federation = federation_of(opposed(2), params, tmp_path).within(Scope(forget=frozenset(leaving)))
    draws = [rounds._draw_batch(federation, 4) for _ in range(3000)]
    batches = np.array([[*draw["c0"]["rows"].tolist(), *(3 + draw["c1"]["rows"]).tolist()] for draw in draws])
    assert stats.chisquare(np.bincount(batches.ravel(), minlength=13)).pvalue > 1e-9
    distinct = sum(len(set(batch)) == 4 for batch in batches)
    assert stats.binomtest(distinct, 3000, 12 * 11 * 10 / 13**3).pvalue > 1e-9


def test_an_sgd_round_is_one_step_on_the_pooled_batch(tmp_path, monkeypatch):
    params = params_with(LOOSE | {"certification.mode": "sgd", "federation.rounds": 1, "federation.learning_rate": 2})
    federation, batch = federation_of(visits_with_a_server(), params, tmp_path), [5, 5, 17, 400]
    monkeypatch.setattr(rounds, "secret_positions", lambda size, count: batch)
    model = train_unnoised(federation, params)
    held = federation.run(lambda site: site.records(model.task)).values()
    features, labels = (torch.cat([records[name] for records in held])[batch] for name in ("features", "label"))
    errors = torch.eye(3)[labels] - 1 / 3
    torch.testing.assert_close(model.weights.view(3, -1).float(), 2 * errors.T @ features / 4)


@pytest.mark.parametrize("mode", ["fedavg", "sgd"])
@pytest.mark.real_secrets
def test_the_batches_follow_no_seed_and_leave_no_mark_on_the_traffic(mode, tmp_path):
    params = params_with(LOOSE | SMALL | {"certification.mode": mode, "federation.batch_size": 2})
    federation = federation_of(visits_with_a_server(), params, tmp_path)
    runs = [federation.metered() for _ in range(2)]
    first, second = (train_unnoised(run, params).weights for run in runs)
    assert not torch.equal(first, second)
    assert runs[0].traffic == runs[1].traffic


@pytest.mark.parametrize("route", ["r2d", "d2d"])
def test_the_bound_holds_where_single_precision_would_stall(route, tmp_path, monkeypatch):
    settings = {"certification.mode": "full_batch", "federation.rounds": 100}
    coupled = Coupled(visits_with_a_server(), settings, tmp_path, monkeypatch)
    distance, release = coupled.erase(0, 80, (route, departing_clients("full_batch")))
    assert distance <= release.sensitivity < 1e-8
    assert replace(release, trained_in="float32").sensitivity > release.sensitivity > min(release.bounds().values())


@pytest.mark.parametrize(("mode", "sigma"), [("full_batch", 1e-9), ("residual", 1e-7)])
def test_a_sigma_below_the_rounding_floor_is_refused(mode, sigma, tmp_path):
    params = params_with(CERTIFIED | {"certification.mode": mode, "certification.sigma": sigma})
    federation = federation_of(visits_with_a_server(), params, tmp_path)
    with pytest.raises(InputError, match="rounding errors alone need"):
        refuse_sigma_below_rounding(params, federation)
    refuse_sigma_below_rounding(params_with(CERTIFIED | {"certification.mode": mode}), federation)
