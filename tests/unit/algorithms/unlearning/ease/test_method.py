"""EASE on a small federation whose pairs are noise, so that all it learns is memorised."""

from dataclasses import replace

import numpy as np
import pyarrow as pa
import pytest
import torch
from torch.testing import assert_close

from rescind.algorithms.audit.shadows import untrained_reference
from rescind.algorithms.comparison import compare
from rescind.algorithms.core.model import Model
from rescind.algorithms.evaluation.membership import attack
from rescind.algorithms.evaluation.metrics import calibration_half, membership_scores
from rescind.algorithms.federation.fedavg import fedavg
from rescind.algorithms.federation.scope import Part
from rescind.algorithms.federation.site import Site
from rescind.algorithms.unlearning.ease import columns as columns_module
from rescind.algorithms.unlearning.ease.calibration import has_enough_records
from rescind.algorithms.unlearning.ease.columns import checkpoints_at, collect_columns
from rescind.algorithms.unlearning.ease.excision import branches
from rescind.algorithms.unlearning.ease.probe import split_update
from rescind.algorithms.unlearning.history import History
from rescind.algorithms.unlearning.registry import configured
from rescind.domain.errors import Refusal
from support.erasures import outcome_of, record_selectors, records_at
from support.federations import Trained, next_erasure, params_with, selector, visits

CLIENT = selector("client", "c1")
PARAMS = {
    "task": "retrieve",
    "model.lora": {"rank": 32, "logit_scale": 10},
    "federation": {"rounds": 6, "learning_rate": 0.3, "local_epochs": 1},
    "data.splits": {"test": 0.1, "public": 0, "holdout": 0.35},
    "erase.methods": ["ease"],
}


def noise_pairs(count=720, width=64):
    """A few of client c0's records have two captions, so its parts differ in width."""
    random = np.random.default_rng(0)
    return pa.table(
        {
            "id": [f"r{row}" for row in range(count)],
            "subject": [f"s{row}" for row in range(count)],
            "client": [f"c{row % 3}" for row in range(count)],
            "label": [f"class{row % 4}" for row in range(count)],
            "image_embedding": random.normal(size=(count, width)).tolist(),
            "text_embedding": [
                random.normal(size=(2 if row < 12 and row % 3 == 0 else 1, width)).tolist() for row in range(count)
            ],
        }
    )


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    return Trained(noise_pairs(), params_with(PARAMS), tmp_path_factory.mktemp("ease"))


def auc(erasure, model):
    scores = membership_scores(erasure.federation, model, untrained_reference(erasure.model, 0))
    return attack(scores.take(~calibration_half(scores.subjects, 0))).auc


def along(lock, weights):
    return weights @ torch.block_diag(*lock.basis)


@pytest.mark.parametrize("kind", ["client", "class", "subject", "record"])
def test_memorised_records_come_to_look_like_held_out_ones(trained, kind):
    requests = {"client": [CLIENT], "class": [selector("class", "class1")]}.get(kind) or [
        selector(kind, f"{kind[0]}{row}") for row in range(0, 720, 6)
    ]
    erasure = trained.erasure(*requests)
    outcome = outcome_of("ease", erasure)
    assert auc(erasure, erasure.model) > 0.8
    assert auc(erasure, outcome.model) == pytest.approx(0.5, abs=0.15)
    assert outcome.calibrated and not outcome.warnings


@pytest.mark.parametrize("scale", [0.1, 2.0])
def test_calibration_mends_a_wrong_scale(trained, scale):
    fixed, mended = (outcome_of("ease", trained.erasure(CLIENT), scale=scale, calibrate=on) for on in (False, True))
    erasure = trained.erasure(CLIENT)
    assert abs(auc(erasure, fixed.model) - 0.5) > 0.25 and not fixed.calibrated
    assert abs(auc(erasure, mended.model) - 0.5) < 0.15
    assert_close(mended.model.lock.project(mended.model.weights), mended.model.weights)


def test_calibration_never_sees_the_audits_records(trained, monkeypatch):
    expected, read = outcome_of("ease", trained.erasure(CLIENT), scale=0.1), Site.records

    def with_audit_half_ruined(site, task, part=Part.RETAINED):
        records = read(site, task, part)
        if part is Part.RETAINED:
            return records
        audited = ~calibration_half(records.subjects, 0)
        return records.replacing(image=records["image"].masked_fill(audited[:, None], torch.nan))

    monkeypatch.setattr(Site, "records", with_audit_half_ruined)
    assert outcome_of("ease", trained.erasure(CLIENT), scale=0.1).model.digest == expected.model.digest


def test_compare_attacks_every_row_on_the_audit_half(trained, tmp_path):
    erasure = trained.erasure(CLIENT)
    alone, beside_ease = (compare(erasure.federation, trained.params, names, tmp_path) for names in ([], ["ease"]))
    assert [row.forget for row in alone] == [row.forget for row in beside_ease[:2]]
    assert all(row.attack_auc != other.attack_auc for row, other in zip(alone, beside_ease[:2], strict=True))


def test_stored_columns_add_up_to_all_of_training(trained, monkeypatch):
    erasure = trained.erasure(CLIENT)
    moved = erasure.model.weights - History().initial_weights(erasure.state_store)
    for limit, expected in ((512, 6), (4, 3)):
        monkeypatch.setattr(columns_module, "MAX_RETAIN_COLUMNS", limit)
        columns = collect_columns(erasure, 3, 1)
        assert (len(columns.forget), len(columns.retain)) == (3, expected)
        assert_close(sum(columns.forget) + sum(column(slice(None)) for column in columns.retain), moved)
        assert all(torch.equal(column(slice(3, 9)), column(slice(None))[3:9]) for column in columns.retain)


def test_probing_a_few_forget_clients_at_a_time_changes_nothing(trained, monkeypatch):
    erasure = trained.erasure(CLIENT, selector("client", "c2"))
    History().after_erasure(erasure.state_store, erasure.federation, erasure.model)
    at_once = collect_columns(erasure, 3, 1)
    monkeypatch.setattr(columns_module, "_PROBED_AT_ONCE", 1)
    in_turn = collect_columns(erasure, 3, 1)
    assert at_once.forget[0].any() and len(in_turn.retain) == len(at_once.retain)
    assert_close(in_turn.forget, at_once.forget, rtol=0, atol=0)


def test_probing_every_round_gives_the_stored_updates_back(trained):
    stored, erasure = collect_columns(trained.erasure(CLIENT), 6, 1), trained.erasure(CLIENT)
    checkpoints = [weights for _, weights in History().checkpoints(erasure.state_store)]
    assert_close(checkpoints_at(erasure, [0, 4], 6), [checkpoints[0], checkpoints[4]])
    records, fraction = records_at(erasure, "c1"), erasure.federation.count(Part.FORGET) / trained.federation.count()
    for index, column in enumerate(stored.forget):
        leaving = torch.arange(len(records)) % 3 == 0
        parts = split_update(erasure.model.task, checkpoints[index], records, leaving, erasure.schedule, index)
        assert_close(parts.sum(0) * fraction, column)


def test_the_forgotten_part_of_a_step_is_its_records_own_gradients(tmp_path):
    params = params_with(
        {"model.head": "softmax", "model.ridge": 0, "federation.rounds": 1, "federation.local_epochs": 1}
    )
    erasure = Trained(visits(160), params, tmp_path).erasure(CLIENT)
    records, task, weights = (
        records_at(erasure, "c1"),
        erasure.model.task,
        erasure.model.weights.clone().requires_grad_(),
    )
    leaving = torch.arange(len(records)) < 5
    own = torch.autograd.grad(task.losses(weights, records)[leaving].sum() / len(records), weights)[0]
    parts = split_update(task, weights.detach(), records, leaving, erasure.schedule, 0)
    assert_close(parts[0], -erasure.schedule.learning_rate * own)


def test_a_lone_record_is_cut_but_not_calibrated_on(trained):
    erasure = trained.erasure(*record_selectors(trained.federation, "c0", 1))
    outcome, record = outcome_of("ease", erasure, rounds=0), records_at(erasure, "c0")
    gallery = erasure.federation.server.records(erasure.model.task, Part.TEST)
    before, after = (
        model.task.assess(model.weights, record, gallery).losses for model in (erasure.model, outcome.model)
    )
    assert after > before
    assert not outcome.calibrated and "too few" in outcome.warnings[0]


def test_the_paper_style_cut_returns_its_directions_to_the_start(trained):
    erasure = trained.erasure(CLIENT)
    start = History().initial_weights(erasure.state_store)
    model = outcome_of("ease", erasure, cut="displacement", calibrate=False).model
    assert along(model.lock, erasure.model.weights - start).abs().max() > 0.1
    assert_close(along(model.lock, model.weights), along(model.lock, start))


@pytest.mark.parametrize(
    ("towers", "moved"), [("both", [True, True]), ("image", [True, False]), ("text", [False, True])]
)
def test_the_tower_switch(trained, towers, moved):
    change = outcome_of("ease", trained.erasure(CLIENT), towers=towers, rounds=0).model.weights - trained.model.weights
    assert [bool(change[branch].any()) for branch in branches(trained.model.task).values()] == moved


def test_the_decomposition_switch_and_an_empty_cut(trained):
    spared, whole = (
        outcome_of("ease", trained.erasure(CLIENT), max_cosine=0, rounds=0, decompose=on) for on in (True, False)
    )
    assert spared.model.digest == trained.model.digest and spared.model.lock is None
    assert "Nothing was excised" in spared.warnings[0]
    assert whole.model.lock.directions > 0


def test_the_lock_is_saved_and_holds_in_later_training(trained, tmp_path):
    erasure = trained.erasure(CLIENT)
    outcome = outcome_of("ease", erasure)
    assert "forget lock" in outcome.guarantee.statement
    outcome.model.save(tmp_path)
    model = Model.load(tmp_path)
    locked, free = (
        fedavg(erasure.federation, start, erasure.schedule, 3) for start in (model, replace(model, lock=None))
    )
    assert_close(along(model.lock, locked.weights), along(model.lock, model.weights))
    assert along(model.lock, free.weights - model.weights).abs().max() > 1e-3
    assert outcome_of("ease", trained.erasure(CLIENT), lock=False).model.lock is None


@pytest.mark.parametrize("lock", [True, False])
def test_a_later_request_keeps_the_earlier_lock_and_needs_no_stored_update(trained, lock):
    erasure = trained.erasure(selector("class", "class1"))
    first = outcome_of("ease", erasure)
    later = next_erasure(erasure, first, CLIENT)
    assert History().rounds(later.state_store, "c1") == []
    second, held = outcome_of("ease", later, lock=lock), first.model.lock
    assert_close(along(held, second.model.weights), along(held, first.model.weights))
    assert (second.model.lock.directions > held.directions) == lock
    assert abs(auc(later, second.model) - 0.5) < (auc(later, first.model) - 0.5) / 2


def test_the_subspace_is_counted_in_the_bytes(trained):
    def sent(lock):
        erasure = trained.erasure(CLIENT)
        federation = erasure.federation.metered()
        method = configured("ease", replace(erasure.params, methods={"ease": {"lock": lock}}))
        return method.run(replace(erasure, federation=federation)).model.lock, federation.traffic.bytes

    (lock, with_lock), (_, without) = sent(True), sent(False)
    assert with_lock - without == 2 * (sum(tensor.nbytes for tensor in lock.basis + lock.coordinates) + 8)


def test_unsuitable_models_are_refused_with_the_fix(tmp_path):
    with pytest.raises(Refusal, match=r"(?s)model\.solver=fedavg.*no towers"):
        outcome_of("ease", Trained(visits(80), params_with(), tmp_path / "closed").erasure(CLIENT), towers="image")
    untrained = Trained(visits(80), params_with({"model.head": "softmax", "federation.rounds": 0}), tmp_path / "none")
    with pytest.raises(Refusal, match="no rounds"):
        outcome_of("ease", untrained.erasure(CLIENT))


def test_one_subjects_many_records_are_not_calibrated_on(tmp_path):
    pairs = noise_pairs(240)
    subjects = ["one" if row % 6 == 0 else f"s{row}" for row in range(240)]
    splits = ["test" if row >= 216 else "holdout" if row % 6 == 3 else "train" for row in range(240)]
    pairs = pairs.set_column(1, "subject", pa.array(subjects)).append_column("split", pa.array(splits))
    erasure = Trained(pairs, params_with(PARAMS), tmp_path).erasure(selector("subject", "one"))
    outcome = outcome_of("ease", erasure)
    assert has_enough_records(erasure.federation)
    assert not outcome.calibrated and "too few" in outcome.warnings[0]
