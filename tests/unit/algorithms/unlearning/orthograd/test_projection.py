import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.testing import assert_close

from rescind.algorithms.unlearning.orthograd.projection import Complement
from rescind.domain.uis import uis


def random(*shape, seed=0, dtype=torch.float32):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed), dtype=dtype)


def by_least_squares(rows, vector):
    rows, vector = rows.double(), vector.double()
    return vector - rows.T @ torch.linalg.lstsq(rows.T, vector[:, None], rcond=1e-6, driver="gelsd").solution[:, 0]


@settings(max_examples=30, deadline=None, derandomize=True, database=None)
@given(count=st.integers(1, 12), rank=st.integers(0, 5), width=st.sampled_from([1, 4, 50, 40_000]))
def test_it_equals_least_squares_at_any_rank(count, rank, width):
    rows, vector = random(count, rank) @ random(rank, width, seed=1), random(width, seed=2)
    left = Complement(rows.tensor_split(min(width, 3), dim=1))(vector)
    assert_close(left.double(), by_least_squares(rows, vector), rtol=0, atol=1e-4)
    assert ((rows @ left).abs() <= 1e-5 * rows.norm(dim=1) * vector.norm()).all()
    assert_close(vector @ left, left @ left, rtol=1e-4, atol=1e-5)


def test_duplicate_and_zero_rows_change_nothing_where_qr_would():
    rows, vector = random(3, 10), random(10, seed=1)
    padded = torch.cat([rows, rows[:1], 3 * rows[1:2], torch.zeros(1, 10)])
    assert_close(Complement([padded])(vector), Complement([rows])(vector))
    basis = torch.linalg.qr(padded.T).Q
    assert (vector - basis @ (basis.T @ vector) - Complement([rows])(vector)).norm() > 0.1


def test_a_tiny_gradient_is_protected_like_a_large_one():
    rows, vector = random(3, 10), random(10, seed=1)
    assert_close(Complement([rows * torch.tensor([[1e-25], [1], [1e6]])])(vector), Complement([rows])(vector))


def test_nearly_equal_rows_are_still_told_apart():
    rows, vector = random(1, 100) + 1e-3 * random(4, 100, seed=1), random(100, seed=2)
    assert_close(Complement([rows])(vector).double(), by_least_squares(rows, vector), rtol=0, atol=1e-5)


def test_per_tensor_is_each_tensors_own_projection_and_takes_out_more():
    rows, vector, parts = random(4, 23), random(23, seed=1), [slice(0, 3), slice(3, 13), slice(13, 23)]
    left = Complement([rows[:, part] for part in parts], each_block=True)(vector)
    assert_close(left, torch.cat([by_least_squares(rows[:, part], vector[part]) for part in parts]).float())
    assert left[:3].abs().max() < 1e-6
    assert (rows @ left).abs().max() < 1e-5
    assert left.norm() < Complement([rows])(vector).norm()


def test_its_inputs_are_left_alone():
    rows, vector = random(2, 5, dtype=torch.float64), random(5, dtype=torch.float64, seed=1)
    before = rows.clone(), vector.clone()
    Complement([rows])(vector)
    assert_close((rows, vector), before, rtol=0, atol=0)


@pytest.mark.parametrize(
    ("forget", "removes_class", "score"), [(0.82, False, 0.0375), (0.78, False, 0.0375), (0.02, True, 0.0375)]
)
def test_uis_by_hand(forget, removes_class, score):
    assert uis(original_test=0.8, test=0.76, forget=forget, removes_class=removes_class) == pytest.approx(score)


def test_uis_needs_a_model_that_got_something_right():
    with pytest.raises(ValueError, match="fraction"):
        uis(original_test=0, test=0, forget=0, removes_class=True)
