"""Symmetric matrices in LAPACK's rectangular full packed form: half the memory, at the speed of a full one."""

from typing import Any

import numpy as np
import scipy.linalg

blas: Any = scipy.linalg.blas
lapack: Any = scipy.linalg.lapack


def packed_size(width: int) -> int:
    return width * (width + 1) // 2


def add_products(packed: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """packed + rowsᵀ·rows, in place."""
    return lapack.dsfrk(rows.shape[1], len(rows), 1.0, rows.T, 1.0, packed, uplo="L", overwrite_c=True)


def diagonal_places(width: int) -> np.ndarray:
    """The first half of the diagonal lies in a lower triangle, and the second in an upper one beside it."""
    half, odd = (width + 1) // 2, width % 2
    height = width + 1 - odd
    first, second = np.arange(half), np.arange(width - half)
    return np.concatenate([first * height + first + 1 - odd, (second + odd) * height + second])


def lower_triangle(packed: np.ndarray, width: int) -> np.ndarray:
    """A full matrix, with zeros above the diagonal."""
    return lapack.dtfttr(width, packed.astype(float, copy=False), uplo="L")[0]


def from_full(symmetric: np.ndarray) -> np.ndarray:
    return lapack.dtrttf(symmetric.T, uplo="L")[0]


def times(packed: np.ndarray, right: np.ndarray) -> np.ndarray:
    return blas.dsymm(1.0, lower_triangle(packed, len(right)), right, lower=True)


def solve(packed: np.ndarray, added_diagonal: np.ndarray, right: np.ndarray) -> np.ndarray | None:
    """None if the matrix is not positive definite."""
    width, matrix = len(added_diagonal), packed.astype(float)
    matrix[diagonal_places(width)] += added_diagonal
    factor, failed_at = lapack.dpftrf(width, matrix, uplo="L", overwrite_a=True)
    return None if failed_at else lapack.dpftrs(width, factor, right.astype(float), uplo="L")[0]
