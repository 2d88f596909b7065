"""Each part of EASE against a dense oracle or a case worked by hand."""

from dataclasses import replace
from math import cos, pi, sin

import numpy as np
import pytest
import torch
from scipy.linalg import subspace_angles
from torch.testing import assert_close

from rescind.algorithms.core.forget_lock import ForgetLock
from rescind.algorithms.evaluation.membership import Scores
from rescind.algorithms.unlearning.ease import decomposition
from rescind.algorithms.unlearning.ease.calibration import MIN_SUBJECTS, SCALES, Gap, gap_of, likeliest
from rescind.algorithms.unlearning.ease.columns import Columns, split_rounds
from rescind.algorithms.unlearning.ease.decomposition import decompose, gram_matrix
from rescind.algorithms.unlearning.ease.excision import cut_along
from rescind.algorithms.unlearning.ease.lock import extended, outside


def random(*shape, seed=0):
    return torch.randn(*shape, generator=torch.Generator().manual_seed(seed), dtype=torch.float64)


def orthonormal(size, count, seed=0):
    return torch.linalg.qr(random(size, count, seed=seed)).Q


def subspace(forget, retain, energy=1.0, max_cosine=0.5):
    """From rows of updates, on one branch."""
    return decompose(Columns(list(forget), [row.__getitem__ for row in retain]), [slice(None)], energy, max_cosine)[0]


def dense_leading(rows, energy):
    vectors, values, _ = np.linalg.svd(rows.numpy().T, full_matrices=False)
    return vectors[:, : np.searchsorted(np.cumsum(values**2), energy * np.sum(values**2)) + 1]


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize(("forget_count", "retain_count"), [(4, 12), (9, 3)])
def test_decomposition_equals_a_dense_svd_on_each_branch(seed, forget_count, retain_count):
    retain = random(retain_count, 200, seed=seed)
    forget = random(forget_count, 200, seed=seed + 10) + 1.5 * retain[torch.arange(forget_count) % 2]
    branches = [slice(0, 80), slice(80, 200)]
    found = decompose(Columns(list(forget), [row.__getitem__ for row in retain]), branches, 0.9, 0.6)
    for branch, subspace in zip(branches, found, strict=True):
        leaving, staying = dense_leading(forget[:, branch], 0.9), dense_leading(retain[:, branch], 0.9)
        # The principal directions are the eigenvectors of the retain projector, seen from the forget subspace.
        squares, rotation = np.linalg.eigh(leaving.T @ staying @ staying.T @ leaving)
        expected = leaving @ rotation[:, squares <= 0.6**2]
        assert 0 < expected.shape[1] < leaving.shape[1]
        assert_close(subspace.basis @ subspace.basis.T, torch.from_numpy(expected @ expected.T))
        assert_close(subspace.basis.T @ subspace.basis, torch.eye(expected.shape[1], dtype=torch.float64))
        cosines = np.sort(np.cos(subspace_angles(leaving, staying)))[::-1]
        np.testing.assert_allclose(subspace.cosines[: len(cosines)], cosines, atol=1e-8)
        assert np.linalg.norm(staying.T @ subspace.basis.numpy(), 2) <= 0.6


def test_a_case_worked_by_hand():
    found = subspace(torch.tensor([[1, 0, 0], [0, cos(pi / 6), sin(pi / 6)]]), torch.tensor([[0.0, 1, 0]]))
    assert_close(found.cosines, torch.tensor([cos(pi / 6), 0], dtype=torch.float64))
    assert_close(found.basis.abs(), torch.tensor([[1.0], [0], [0]]))


def test_shared_orthogonal_repeated_and_zero_updates():
    rows = orthonormal(12, 6).T
    assert subspace(rows, rows, max_cosine=0.99).basis.shape == (12, 0)
    assert subspace(rows[:3], rows[3:], max_cosine=0.01).basis.shape == (12, 3)
    assert subspace(rows[:3], []).basis.shape == (12, 3)
    assert subspace(torch.stack([rows[0], 3 * rows[0]]).float(), rows[3:]).basis.shape == (12, 1)
    assert subspace(0 * rows, 0 * rows).basis.shape == (12, 0)


def test_a_larger_max_cosine_never_cuts_fewer_directions():
    forget, retain = random(6, 14), random(6, 14, seed=1)
    sizes = [subspace(forget, retain, max_cosine=limit).basis.shape[1] for limit in np.linspace(0, 1, 11)]
    assert sizes == sorted(sizes) and (sizes[0], sizes[-1]) == (0, 6)


def test_a_gram_matrix_in_blocks_equals_the_whole_product(monkeypatch):
    rows = random(7, 10)
    monkeypatch.setattr(decomposition, "_BLOCK_BYTES", 3 * 7 * 8)
    columns = Columns(list(rows[:2]), [row.__getitem__ for row in rows[2:]])
    for branch in (slice(0, 4), slice(4, 10), slice(None)):
        assert_close(gram_matrix(columns, branch), rows[:, branch] @ rows[:, branch].T)


def test_a_million_weights_need_no_square_matrix():
    assert subspace(random(2, 10**6).float(), random(2, 10**6, seed=1).float()).basis.shape == (10**6, 2)


def test_the_cut_is_the_projection_on_both_branches():
    bases, displacement = [orthonormal(5, 2), orthonormal(7, 3)], random(12)
    dense = torch.block_diag(*bases)
    assert_close(cut_along(bases, displacement), dense @ dense.T @ displacement)
    assert not cut_along([bases[0], bases[1][:, :0]], displacement)[5:].any()


def test_the_penalty_is_the_gradient_of_the_quadratic_and_survives_saving(tmp_path):
    bases, held, weights = [orthonormal(5, 2), orthonormal(7, 0)], random(12), random(12, seed=1).requires_grad_()
    ForgetLock.holding(bases, held, pull=0.3).save(tmp_path / "lock")
    lock, step_size = ForgetLock.load(tmp_path / "lock"), 0.05
    penalty = 0.3 / (2 * step_size) * ((weights - held) @ torch.block_diag(*bases)).square().sum()
    assert_close(lock.penalty_step(weights), step_size * torch.autograd.grad(penalty, weights)[0])
    assert_close(lock.project(weights), weights - cut_along(bases, weights - held))


def test_locks_add_up_and_a_direction_is_locked_once():
    first, weights = orthonormal(9, 2), random(9)
    old = ForgetLock.holding([first], weights, 0.3)
    second = torch.linalg.qr(torch.stack([first[:, 0], first[:, 1] + random(9, seed=2)], dim=1)).Q
    [free] = outside(old, [second])
    assert free.shape == (9, 1)
    new = extended(old, [free], weights - free[:, 0], 0.3)
    [basis] = new.basis
    assert_close(basis.T @ basis, torch.eye(3, dtype=torch.float64))
    assert_close(basis @ basis.T @ second, second)
    assert_close(new.project(random(9, seed=3)) @ first, weights @ first)


def line_through(zero_at, z_per_scale):
    return [Gap(0.1 * z_per_scale * (zero_at - scale), 0.1) for scale in SCALES]


@pytest.mark.parametrize("start", [0.0, 0.8, 2.0])
def test_clear_evidence_overrules_the_starting_scale(start):
    found = likeliest(line_through(0.8, 20), start)
    assert found.scale == pytest.approx(0.8, abs=0.01) and not found.leaves_a_gap


@pytest.mark.parametrize(("zero_at", "z_per_scale"), [(2.0, 1.5), (0.9, 4), (0.4, 4), (1.0, 0)])
def test_a_flat_or_noisy_curve_leaves_the_scale_near_its_start(zero_at, z_per_scale):
    assert likeliest(line_through(zero_at, z_per_scale), 0.65).scale == pytest.approx(0.65, abs=0.025)


def test_calibration_says_when_no_scale_closes_the_gap():
    found = likeliest(line_through(3.0, 5), 0.65)
    assert (found.scale, found.z, found.leaves_a_gap) == (2.0, pytest.approx(5), True)


def test_equal_scores_leave_the_scale_alone():
    assert likeliest([Gap(0.0, 0.0)] * len(SCALES), 0.333).scale == 0.333


def scores_of(count=90):
    subjects = torch.arange(count)
    members, strata = subjects % 3 > 0, subjects % 4 * 7
    return Scores(random(count) * (1 + members) + strata, members, strata, subjects)


def test_the_gap_is_a_regression_with_whites_standard_error():
    scores = scores_of()
    design = torch.column_stack([scores.members, scores.strata[:, None] == scores.strata.unique()]).double()
    solver = torch.linalg.pinv(design)
    residuals = scores.values - design @ solver @ scores.values
    gap = gap_of(scores)
    assert gap.size == pytest.approx(float(solver[0] @ scores.values))
    assert gap.error == pytest.approx(float((solver[0] * residuals).norm()))


def test_repeated_records_and_unmatched_strata_add_no_evidence():
    scores = scores_of()
    unmatched = Scores(random(30, seed=1), torch.ones(30, dtype=torch.bool), torch.full((30,), 99), torch.arange(30))
    padded, gap = gap_of(Scores.joined([scores, scores, unmatched])), gap_of(scores)
    assert (padded.size, padded.error) == pytest.approx((gap.size, gap.error))


def test_too_few_subjects_or_a_nan_give_no_gap():
    scores = scores_of()
    assert gap_of(scores_of(3 * MIN_SUBJECTS)) and not gap_of(scores_of(3 * MIN_SUBJECTS - 3))
    assert not gap_of(replace(scores, subjects=scores.members.long()))
    assert not gap_of(replace(scores, values=scores.values.index_fill(0, torch.tensor(0), torch.nan)))


@pytest.mark.parametrize(("rounds", "count"), [(30, 3), (7, 3), (2, 5), (1, 1)])
def test_windows_cover_every_round_once(rounds, count):
    windows = split_rounds(rounds, count)
    assert [index for window in windows for index in window] == list(range(rounds))
    assert all(windows) and len(windows) == min(rounds, count)
