"""The kernel head and CCA: each part against a slow oracle, and the checks against damage."""

from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pytest
import torch

from rescind.algorithms.core.feature_cache import FeatureCache
from rescind.algorithms.evaluation.metrics import measure_utility
from rescind.algorithms.federation.local_sgd import full_gradient
from rescind.algorithms.federation.partition import placed
from rescind.algorithms.federation.scope import Part
from rescind.algorithms.models.classify.kernel_head import ONE, groups_of
from rescind.algorithms.models.closed_form import packed, products, solver_for
from rescind.algorithms.models.closed_form.kernel_search import Sample, _HeldOutError
from rescind.algorithms.unlearning.apply import apply
from rescind.algorithms.unlearning.registry import configured
from rescind.domain.errors import CheckFailed
from support.erasures import RETRIEVE, captioned, outcome_of, site_of
from support.federations import Trained, costs, next_erasure, params_with, selector, visits

KERNEL, CCA = {"model.head": "kernel"}, {**RETRIEVE, "model.head": "cca"}
MODELS = {"classes": (visits, KERNEL), "numbers": (costs, {"task": "regress", **KERNEL}), "pairs": (captioned, CCA)}
SUMS = "statistics/sums"
each_model = pytest.mark.parametrize("name", MODELS)


def trained(name, folder):
    make, settings = MODELS[name]
    return Trained(make(600), params_with(settings), folder)


def training_records(run):
    rows = pa.concat_tables(site_of(run.federation, name).rows(Part.RETAINED) for name in run.federation.clients())
    return rows, run.model.task.encode(rows, FeatureCache())


def checkerboard(count=2500):
    """No linear model does better than chance here. A label is right with a known probability, and z is noise."""
    random = np.random.default_rng(0)
    x, y, z = random.uniform(-1, 1, (3, count))
    chance = 1 / (1 + np.exp(-4 * np.sin(3 * x) * np.sin(3 * y)))
    ids = [f"r{row}" for row in range(count)]
    labels = np.where(random.random(count) < chance, "yes", "no")
    return pa.table(
        {"id": ids, "subject": ids, "label": labels, "feature:x": x, "feature:y": y, "feature:z": z}
    ), chance


@pytest.mark.parametrize("width", [1, 2, 5, 6])
def test_the_packed_form_is_the_full_matrix(width):
    rows = np.random.default_rng(0).integers(-9, 9, (8, width)).astype(float)
    products, full = packed.add_products(np.zeros(packed.packed_size(width)), rows), rows.T @ rows
    assert (packed.lower_triangle(products, width) == np.tril(full)).all()
    assert (products[packed.diagonal_places(width)] == full.diagonal()).all()
    assert packed.solve(products, np.ones(width), rows.T) == pytest.approx(
        np.linalg.solve(full + np.eye(width), rows.T)
    )


def test_the_searchs_error_is_that_of_refitting_without_each_subject_and_its_gradient_is_right():
    random, groups = np.random.default_rng(0), np.array([0, 1, 1])
    blocks, targets, subjects = (
        list(random.normal(size=(4, 12, 3))),
        random.normal(size=(12, 2)),
        random.integers(5, size=12),
    )
    error, logs = _HeldOutError(blocks, groups, Sample(blocks[3], targets, subjects)), random.normal(size=7) / 2

    distances = ((blocks[3][:, None] - blocks[3]) ** 2 * np.exp(logs[4] + logs[5:])[groups]).sum(axis=2)
    kernel = 1 + np.exp(logs[3] - distances / 2) + sum(np.exp(logs[i]) * blocks[i] @ blocks[i].T for i in range(3))
    centred, total = targets - targets.mean(axis=0), 0
    for out in (subjects == subject for subject in set(subjects)):
        fitted = np.linalg.solve(kernel[~out][:, ~out] + np.eye((~out).sum()), centred[~out])
        total += ((kernel[out][:, ~out] @ fitted - centred[out]) ** 2).sum()
    value, gradient = error(logs)
    assert value == pytest.approx(len(set(subjects)) * np.log(total) / 2)
    assert gradient == pytest.approx([(error(logs + 1e-6 * step)[0] - value) / 1e-6 for step in np.eye(7)], abs=1e-4)


def test_it_learns_what_no_linear_model_can_with_true_probabilities_and_ignores_noise(tmp_path):
    rows, chance = checkerboard()
    model = Trained(rows, params_with(KERNEL), tmp_path).model
    assert np.abs(model.task.predict(model.weights, rows)["score_yes"] - chance).mean() < 0.06
    x, y, z = model.task.kernel.basis.sharpness
    assert z < min(x, y) / 5


def test_the_random_features_give_the_gaussian_kernel(tmp_path):
    run = trained("classes", tmp_path)
    head, basis, features = run.model.task.head, run.model.task.kernel.basis, training_records(run)[1]["features"][:40]
    waves = head.whole_numbers(features)[:, -2 * basis.waves :] / ONE
    scaled = features[:, :-1].numpy() * np.sqrt(basis.sharpness)[groups_of(run.model.task.preprocessor)]
    expected = np.exp(-((scaled[:, None] - scaled) ** 2).sum(axis=2) / 2)
    assert np.abs(waves @ waves.T / basis.waves - expected).max() < 4 / np.sqrt(basis.waves) and expected.std() > 0.1


def test_the_weights_minimise_the_tasks_own_objective(tmp_path):
    run = trained("classes", tmp_path)
    held = [site_of(run.federation, name).records(run.model.task) for name in run.federation.clients()]
    gradient = sum(len(one) * full_gradient(run.model.task, run.model.weights, one) for one in held)
    assert gradient.norm() / run.federation.count() < 1e-10


def test_cca_finds_the_canonical_correlations_and_beats_the_frozen_towers(tmp_path):
    run = trained("pairs", tmp_path)
    task, tensors, encoded = run.model.task, run.model.task.factors(run.model.weights), training_records(run)[1]
    own = torch.arange(3) < encoded["captions"][:, None]
    sides = encoded["image"].repeat_interleave(encoded["captions"], 0), encoded["text"][own]
    covariance, ridge = np.cov(torch.cat(sides, 1).T, bias=True), task.regulariser / 12 * np.eye(12)
    cross = covariance[:12, 12:]
    squares = np.linalg.eigvals(
        np.linalg.solve(covariance[:12, :12] + ridge, cross) @ np.linalg.solve(covariance[12:, 12:] + ridge, cross.T)
    )
    found = tensors["image.weight"].numpy() @ cross @ tensors["text.weight"].numpy().T
    assert found == pytest.approx(np.diag(np.sort(squares.real)[::-1] ** 1.5), abs=1e-3)
    frozen = run.model.with_weights(task.initial_weights(0))
    assert measure_utility(run.federation, run.model).test > measure_utility(run.federation, frozen).test + 0.2


@each_model
def test_successive_erasures_equal_a_fresh_run_on_shuffled_rows_bit_for_bit(tmp_path, name):
    make, settings = MODELS[name]
    params = params_with(settings)
    rows = placed(make(600), params)
    run = Trained(rows, params, tmp_path / "all")
    subjects = {
        split: rows.filter(pc.field("split") == split)["subject"].unique().to_pylist()
        for split in ("train", "public", "test")
    }
    leavers = [*subjects["train"][:6], subjects["public"][0], subjects["test"][0], *subjects["train"][6:8]]
    erasure, alone = run.erasure(selector("subject", leavers[0])), 0
    for following in [*leavers[1:], "nobody"]:
        applied = apply(configured("exact", params), erasure)
        alone += applied.contacted == set(erasure.federation.forget_clients())
        erasure = next_erasure(erasure, applied.outcome, selector("subject", following))
    kept = rows.filter(~pc.field("subject").isin(leavers))
    fresh = Trained(kept.take(np.random.default_rng(0).permutation(len(kept))), params, tmp_path / "fresh")
    assert applied.outcome.model.digest == fresh.model.digest != run.model.digest
    assert (erasure.state_store.get(SUMS).tensors["products"] == fresh.state_store.get(SUMS).tensors["products"]).all()
    assert alone >= 7


@pytest.mark.parametrize(
    ("name", "tensor"), [("classes", "products"), ("numbers", "with_targets"), ("pairs", "products")]
)
def test_both_checks_find_one_number_that_is_off_by_one(tmp_path, name, tensor):
    run = trained(name, tmp_path)
    solver = solver_for(run.params)
    assert list(solver.errors_in_full(run.federation, run.state_store, run.model)) == []
    entry = run.state_store.get(SUMS)
    entry.tensors[tensor].view(-1)[17] += 1
    run.state_store.put(SUMS, entry.tensors, **entry.about)
    assert "not those of the stored records" in next(solver.errors_in_full(run.federation, run.state_store, run.model))
    subject = site_of(run.federation, "c0").rows(Part.RETAINED)["subject"][0].as_py()
    with pytest.raises(CheckFailed, match="probe"):
        outcome_of("exact", run.erasure(selector("subject", subject)))


def test_the_probe_finds_that_other_rows_were_subtracted_than_had_been_added(tmp_path):
    run, rows = trained("pairs", tmp_path / "first"), captioned(600)
    subject = site_of(run.federation, "c0").rows(Part.RETAINED)["subject"][0].as_py()
    images = [
        vector[::-1] if row["subject"] == subject else vector
        for row in rows.to_pylist()
        for vector in [row["image_embedding"]]
    ]
    edited = Trained(
        rows.drop_columns("image_embedding").append_column("image_embedding", pa.array(images)),
        run.params,
        tmp_path / "edited",
    )
    with pytest.raises(CheckFailed, match="probe"):
        outcome_of("exact", replace(edited.erasure(selector("subject", subject)), state_store=run.state_store))


@each_model
def test_the_full_check_finds_weights_that_are_not_the_solution(tmp_path, name):
    run = trained(name, tmp_path)
    with pytest.raises(CheckFailed, match=r"minimum of its sums|not the solution"):
        for error in solver_for(run.params).errors_in_full(
            run.federation, run.state_store, run.model.with_weights(run.model.weights * 1.001)
        ):
            raise CheckFailed(error)


def test_what_is_stored_does_not_grow_with_clients_times_the_width_squared(tmp_path):
    rows, sizes = checkerboard(300)[0], []
    for clients in (2, 20):
        run = Trained(rows, params_with({**KERNEL, "federation.clients": clients}), tmp_path / str(clients))
        sizes.append(run.state_store.size())
    assert sizes[1] < 1.05 * sizes[0]


def test_without_public_records_it_still_learns_and_says_that_it_is_not_calibrated(tmp_path):
    run = Trained(visits(), params_with({**KERNEL, "data.splits.public": 0}), tmp_path)
    assert measure_utility(run.federation, run.model).test > 0.75
    assert "not calibrated" in run.model.task.warnings(run.params)[0]


@pytest.mark.parametrize("width", [6, 7])
def test_the_path_for_a_gpu_gives_the_same_packed_sums(width, monkeypatch):
    rows, sums = np.random.default_rng(0).integers(-4096, 4096, (1000, width)).astype(float), []
    for device in ("cpu", "cpu:0"):
        monkeypatch.setattr(products, "compute_device", lambda device=device: device)
        running = products.Products(width, len(rows))
        for part in np.split(rows, 2):
            running.add(part)
        sums.append(running.packed().tolist())
    assert sums[0] == sums[1]
