"""Models that have not forgotten, or are of no use, and were once passed. benchmarks/gate measures the rates."""

from dataclasses import replace

import numpy as np
import pyarrow as pa
import pytest
import torch

from rescind.algorithms.audit.auditor import Auditor
from rescind.algorithms.core.model import Model
from rescind.algorithms.evaluation.membership import Scores, attack, rescaled, tail_attacks, two_sided_attack
from rescind.algorithms.federation.fedavg import fedavg
from rescind.algorithms.federation.scope import Part, Scope
from rescind.algorithms.models.retrieval.contrastive import Embedded, against_gallery
from rescind.algorithms.unlearning.method import Outcome, empirical
from rescind.domain.gate import judge
from rescind.domain.guarantees import GuaranteeKind
from support.erasures import site_of
from support.federations import Trained, params_with, selector
from support.memorising import MEMORISING, wide_records

DEPARTING = selector("client", "leaver")


@pytest.fixture(scope="module")
def erasure(tmp_path_factory):
    """A fifth of the labels are wrong, and a model can fit those only by memorising them."""
    records, random = wide_records(3500, 1500), np.random.default_rng(1)
    labels = np.where(random.random(3500) < 0.2, random.choice(list("abcd"), 3500), records["label"])
    records = records.drop_columns("label").append_column("label", pa.array(labels))
    params = params_with(MEMORISING | {"federation.learning_rate": 1.5, "federation.batch_size": 8})
    return Trained(records, params, tmp_path_factory.mktemp("cheats")).erasure(DEPARTING)


@pytest.fixture(scope="module")
def verdict_on(erasure, tmp_path_factory):
    auditor = Auditor(erasure, tmp_path_factory.mktemp("audits"))

    def verdict(weights):
        audit = auditor.audit(None, Outcome(erasure.model.with_weights(weights), empirical("")))
        return judge(GuaranteeKind.EMPIRICAL, audit, replace(erasure.params.gate, max_utility_drop=1))

    return verdict


def trained_with(erasure, part):
    """The weights of a retraining that keeps that slice of the forgotten records."""
    ids = site_of(erasure.federation, "leaver").rows(Part.FORGET)["id"].to_pylist()
    dropped = frozenset(selector("record", value) for value in set(ids) - set(ids[part]))
    start = Model(erasure.model.task, erasure.model.task.initial_weights(0))
    return fedavg(erasure.federation.within(Scope(dropped)), start, erasure.schedule, 30).weights


def test_retraining_passes_with_the_fraction_that_could_still_be_exposed(erasure, verdict_on):
    judgement = verdict_on(trained_with(erasure, slice(0)))
    assert judgement.verdict == "pass" and "could still be as exposed" in judgement.reasons[-1]


@pytest.mark.parametrize("temperature", [1 / 8, 8, 64])
def test_no_temperature_hides_the_old_model(erasure, verdict_on, temperature):
    assert verdict_on(erasure.model.weights / temperature).verdict != "pass"


def test_a_model_that_keeps_a_quarter_does_not_pass(erasure, verdict_on):
    assert verdict_on(trained_with(erasure, slice(None, None, 4))).verdict != "pass"


def test_keeping_half_and_over_forgetting_half_does_not_pass(erasure, verdict_on):
    kept, other, neither = (trained_with(erasure, part) for part in (slice(0, None, 2), slice(1, None, 2), slice(0)))
    assert verdict_on(kept - (other - neither)).verdict != "pass"


def test_zero_weights_fail_on_a_rare_label(tmp_path):
    records = wide_records(2800, 20)
    rare = (np.array(records["label"]) == "a") & (np.array(records["image_embedding"].to_pylist())[:, 0] > 2.1)
    records = records.drop_columns("label").append_column("label", pa.array(np.where(rare, "yes", "no")))
    erasure = Trained(records, params_with(MEMORISING), tmp_path).erasure(DEPARTING)
    outcome = Outcome(erasure.model.with_weights(torch.zeros_like(erasure.model.weights)), empirical(""))
    audit = Auditor(erasure, tmp_path).audit(None, outcome)
    assert audit.utility_before.test - audit.utility.test < erasure.params.gate.max_utility_drop
    judgement = judge(GuaranteeKind.EMPIRICAL, audit, erasure.params.gate)
    assert judgement.verdict == "fail" and "the same answer" in judgement.reasons[0]


def test_collapsed_embeddings_recall_nothing():
    same = torch.nn.functional.normalize(
        torch.ones(200, 768) + 1e-7 * torch.randn(200, 768, generator=torch.Generator().manual_seed(0))
    )
    embedded = Embedded(
        images=same, texts=same.flip(0), counts=torch.ones(200, dtype=torch.int64), image_keys=torch.arange(200)
    )
    assert not any(recall.any() for recall in against_gallery(embedded, embedded, 10).metrics.values())


def test_rescaling_ignores_every_increasing_function():
    values, reference = torch.randn(2, 300, generator=torch.Generator().manual_seed(0), dtype=torch.float64)
    for change in (lambda x: x / 64, torch.exp, lambda x: x**3 + 5):
        assert torch.equal(rescaled(change(values), reference), rescaled(values, reference))


def test_only_the_two_sided_and_tail_statistics_see_a_leak_in_both_directions():
    random, members = np.random.default_rng(0), np.arange(2000) < 1000
    values = random.normal(size=2000) + members * random.choice([-1.5, 1.5], 2000)
    scores = Scores(
        torch.tensor(values), torch.tensor(members), torch.zeros(2000, dtype=torch.int64), torch.arange(2000)
    )
    assert attack(scores).low < 0.5 < attack(scores).high
    assert all(found.low > 0.55 for found in (two_sided_attack(scores), *tail_attacks(scores)))
