"""Choose a kernel on a sample of the server's public records, by leaving out one subject at a time.

The model is taken as a Gaussian process there, whose held-out errors and their gradient have a closed form.
"""

from dataclasses import dataclass

import numpy as np
from scipy.linalg import cho_factor, cho_solve

from ..classify.kernel_head import ONE, Basis, Kernel

FEWEST_RECORDS = 20
_STEPS_A_NUMBER, _MOST_STEPS = 8, 512
_ITERATIONS = 20
# Logarithms of: the variance that numbers, categories, steps and the Gaussian kernel explain, and its sharpness.
_USUAL = np.array([-1, -1, -1, 1, 0.5])
_PULL_TO_USUAL, _PULL_TOGETHER = 0.5, 1.0


@dataclass(frozen=True)
class Sample:
    inputs: np.ndarray
    """Whole numbers, without the constant."""
    targets: np.ndarray
    subjects: np.ndarray


def choose_kernel(sample: Sample, groups: np.ndarray, numbers: int, stepped: int, waves: int, seed: int) -> Kernel:
    """The first `numbers` inputs are numbers, and the first `stepped` of those are columns of a table."""
    is_enough = len(sample.inputs) >= FEWEST_RECORDS
    steps = _quantile_steps(sample.inputs[:, :stepped]) if is_enough else ()
    places, levels = np.array(steps, int).reshape(-1, 2).T
    inputs = sample.inputs / ONE
    blocks = [inputs[:, :numbers], inputs[:, numbers:], (sample.inputs[:, places] > levels).astype(float), inputs]
    spreads = np.array([max(block.var(axis=0).sum(), 0.01) if is_enough else 1.0 for block in blocks])
    logs = np.concatenate([_USUAL, np.zeros(groups.max(initial=0) + 1)])
    if is_enough and sample.targets.var(axis=0).any():
        centred = [
            (block - block.mean(axis=0)) / np.sqrt(spread) for block, spread in zip(blocks, spreads, strict=True)
        ]
        logs = _descend(logs, _HeldOutError(centred, groups, sample))
    variances = np.exp(logs[:4]) / [*spreads[:3], waves]
    basis = Basis(seed, waves, steps, tuple(map(_short, np.exp(logs[4] + logs[5:]) / spreads[3])))
    return Kernel(basis, (_short(variances[0]), _short(variances[1]), _short(variances[2]), _short(variances[3])))


class _HeldOutError:
    """The subjects' count times half the log of the summed squared errors, as a function of the logarithms."""

    def __init__(self, blocks: list[np.ndarray], groups: np.ndarray, sample: Sample) -> None:
        self.linear, self.inputs, self.groups = [block @ block.T for block in blocks[:3]], blocks[3], groups
        self.targets, self.same = (
            sample.targets - sample.targets.mean(axis=0),
            sample.subjects[:, None] == sample.subjects,
        )
        self.subjects = len(np.unique(sample.subjects))

    def __call__(self, logs: np.ndarray) -> tuple[float, np.ndarray]:
        scaled = self.inputs * np.exp((logs[4] + logs[5:]) / 2)[self.groups]
        squares = (scaled**2).sum(axis=1) / 2
        gaussian = np.exp(scaled @ scaled.T - squares[:, None] - squares + logs[3])
        terms = [*(np.exp(log) * kernel for log, kernel in zip(logs, self.linear, strict=False)), gaussian]
        identity = np.eye(len(scaled))
        inverse = cho_solve(cho_factor(sum(terms) + 1 + identity), identity)
        coefficients, own = inverse @ self.targets, cho_factor(inverse * self.same)
        errors = cho_solve(own, coefficients)
        back, total = cho_solve(own, errors), (errors**2).sum()

        by_kernel = inverse @ (((errors @ back.T) * self.same) @ inverse - back @ coefficients.T)
        by_kernel = (by_kernel + by_kernel.T) * (self.subjects / (2 * total))
        by_distance = by_kernel * gaussian
        by_input = (scaled * (by_distance @ scaled)).sum(axis=0) - by_distance.sum(axis=1) @ scaled**2
        by_group = np.bincount(self.groups, by_input, len(logs) - 5)
        gradient = np.array([*(np.vdot(by_kernel, term) for term in terms), by_group.sum(), *by_group])
        return self.subjects * np.log(total) / 2, gradient


def _descend(logs: np.ndarray, error: _HeldOutError) -> np.ndarray:
    """Rprop, with a prior that keeps a small sample near the usual kernel and its columns near each other."""
    centre, pull = logs, np.where(np.arange(len(logs)) < len(_USUAL), _PULL_TO_USUAL, _PULL_TOGETHER)
    sizes, last = np.full(len(logs), 0.7), np.zeros(len(logs))
    for _ in range(_ITERATIONS):
        signs = np.sign((error(logs)[1] + pull * (logs - centre)).round(9))
        sizes = np.where(signs * last < 0, sizes / 2, np.minimum(sizes * 1.2, 1))
        logs, last = (logs - signs * sizes).clip(-12, 12), signs
    return logs


def _quantile_steps(numbers: np.ndarray) -> tuple[tuple[int, int], ...]:
    count = min(_STEPS_A_NUMBER, _MOST_STEPS // max(numbers.shape[1], 1))
    fractions = np.arange(1, count + 1) / (count + 1)
    return tuple(
        (place, int(level))
        for place, column in enumerate(numbers.T)
        for level in np.setdiff1d(np.quantile(column, fractions, method="lower"), column.max())
    )


def _short(value: float) -> float:
    return float(f"{value:.3g}")
