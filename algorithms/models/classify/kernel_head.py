"""A linear head on the features themselves, steps at their quantiles, and random Fourier features (Rahimi and Recht).

Every one of them is a whole number of 1/ONE, and is the same on any machine and in any batch.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache
from math import pi
from pathlib import Path

import numpy as np
import torch
from safetensors.numpy import save_file
from torch import Tensor
from torch.nn.functional import linear
from torch.utils.weak import WeakTensorKeyDictionary

from ....domain.keyed import keyed_int
from ...core.streams import keyed_draws
from .heads import SquaredError
from .preprocessor import Preprocessor
from .rescaling import Rescaling

ONE = 4096
_FARTHEST = 8
"""A number counts as at most this many standard deviations from its centre."""
_TURN, _FRACTIONS = 1024, 2**20
_ANGLES = np.arange(_TURN) * (2 * pi / _TURN)
_WAVES = np.rint(ONE * np.stack([np.cos(_ANGLES), np.sin(_ANGLES)], axis=1))
_ROWS_AT_ONCE, _ROWS_IN_A_CACHE = 1024, 128
_ROWS_WORTH_KEEPING = range(64, 30_000)
_expanded = WeakTensorKeyDictionary()
"""Each entry goes with the records that it was made from."""


@dataclass(frozen=True)
class Basis:
    seed: int = 0
    waves: int = 0
    """Each gives a cosine and a sine."""
    steps: tuple[tuple[int, int], ...] = ()
    """The place of a number, and the whole value above which the step is up."""
    sharpness: tuple[float, ...] = ()
    """For each of `groups_of`, one over the squared length scale of the Gaussian kernel."""


@dataclass(frozen=True)
class Kernel:
    """All that the head chooses from data, but for its weights."""

    basis: Basis = Basis()
    variances: tuple[float, float, float, float] = (1.0, 1.0, 1.0, 1.0)
    """The prior variance of a weight, over the noise's: on a number, a category, a step and a random feature."""
    ridge: float = 1.0
    temperature: float = 1.0
    """The logits are the outputs times this, with `bias` added to the last."""
    bias: float = 0.0
    is_calibrated: bool = False


def groups_of(preprocessor: Preprocessor) -> np.ndarray:
    """Which length scale each feature but the constant has. An embedding has one, and so has a column's categories."""
    numbers = len(preprocessor.means)
    blocks = [block.stop - block.start for block in preprocessor.spec.blocks(numbers)]
    sizes = [*[1] * (numbers - sum(blocks)), *blocks, *[1] * len(preprocessor.flagged)]
    sizes += map(len, preprocessor.vocabularies)
    return np.repeat(np.arange(len(sizes)), sizes)


class KernelHead(SquaredError):
    """Its weights act on features that are scaled by their prior, so that one ridge penalises all alike."""

    learning_rate = 0.5

    def __init__(self, kernel: Kernel, preprocessor: Preprocessor) -> None:
        basis, self.kernel, self.inputs = kernel.basis, kernel, preprocessor.width
        self._groups, self._limit = (
            tuple(groups_of(preprocessor).tolist()),
            min(round(_FARTHEST * ONE * preprocessor.indicator), 2**15 - 1),
        )
        self._step_places, self._step_levels = np.array(basis.steps, int).reshape(-1, 2).T
        number, category, step, wave = kernel.variances
        numbers = len(preprocessor.means)
        counts = [numbers, self.inputs - 1 - numbers, 1, len(basis.steps), 2 * basis.waves]
        self.variances = np.repeat([number, category, 1, step, wave], counts)
        self.total_variance = number + category + 1 + step * len(basis.steps) / 4 + wave * basis.waves
        self.gains = np.sqrt(self.variances / self.total_variance) / ONE
        self.shapes = {"weight": (len(preprocessor.classes), len(self.variances))}

    def whole_inputs(self, features: Tensor) -> np.ndarray:
        whole = np.rint(features.numpy() * ONE).clip(-self._limit, self._limit)
        whole[:, -1] = ONE
        return whole

    def whole_numbers(self, features: Tensor) -> np.ndarray:
        inputs = self.whole_inputs(features)
        steps = np.where(inputs[:, self._step_places] > self._step_levels, ONE / 2, -ONE / 2)
        # Products of whole numbers are exact in a double, in any order of summation.
        phases = (inputs[:, :-1] @ _frequencies(self.kernel.basis, self._groups)).astype(np.int64)
        phases //= _FRACTIONS
        return np.hstack(
            [inputs, steps, _WAVES.take(phases & (_TURN - 1), axis=0).reshape(len(inputs), 2 * phases.shape[1])]
        )

    def outputs(self, tensors: Mapping[str, Tensor], features: Tensor) -> Tensor:
        if len(features) in _ROWS_WORTH_KEEPING and not tensors["weight"].requires_grad:
            return self._from_kept(tensors["weight"].numpy() * self.gains, features)
        scaled = (self.whole_numbers(rows) for rows in features.split(_ROWS_AT_ONCE))
        return torch.cat(
            [linear(torch.from_numpy(np.multiply(rows, self.gains, out=rows)), tensors["weight"]) for rows in scaled]
        )

    def _from_kept(self, coefficients: np.ndarray, features: Tensor) -> Tensor:
        """An audit scores the same records with several models, and making the random features is most of the cost."""
        basis, chunks, outputs = _expanded.get(features) or (None, [], {})
        if basis != self.kernel.basis:
            chunks, outputs = (
                [self.whole_numbers(rows).astype(np.int16) for rows in features.split(_ROWS_IN_A_CACHE)],
                {},
            )
        if (key := coefficients.tobytes()) not in outputs:
            outputs = dict([*outputs.items()][-1:]) | {
                key: np.vstack([rows.astype(float) @ coefficients.T for rows in chunks])
            }
        _expanded[features] = self.kernel.basis, chunks, outputs
        return torch.tensor(outputs[key])

    def logits(self, outputs: Tensor) -> Tensor:
        logits = outputs * self.kernel.temperature
        logits[:, -1] += self.kernel.bias
        return logits

    def scores(self, outputs: Tensor) -> Tensor:
        return outputs.softmax(dim=1)

    def rescaled(self, tensors: Mapping[str, Tensor], rescaling: Rescaling) -> dict[str, Tensor]:
        """The scaler stays, so only what was blanked out changes."""
        weight = tensors["weight"].clone()
        weight[:, : self.inputs] *= rescaling.ratios != 0
        return {"weight": weight}

    def export(self, folder: Path) -> None:
        """All that a scorer without Rescind needs to make the same features."""
        arrays = {"places": self._step_places, "levels": self._step_levels, "gains": self.gains, "waves": _WAVES}
        arrays |= {"frequencies": _frequencies(self.kernel.basis, self._groups) / _FRACTIONS}
        arrays |= {"grid": np.array([ONE, self._limit])}
        save_file({name: np.ascontiguousarray(array) for name, array in arrays.items()}, folder / "kernel.safetensors")


@lru_cache(maxsize=2)
def _frequencies(basis: Basis, groups: tuple[int, ...]) -> np.ndarray:
    if not basis.waves:
        return np.zeros((len(groups), 0))
    draws = keyed_draws(torch.arange(len(groups) * basis.waves), keyed_int(basis.seed, "waves")) >> 23
    normal = torch.special.ndtri((draws.double() + 0.5) / 2**40).numpy().reshape(len(groups), basis.waves)
    spreads = np.sqrt(basis.sharpness)[list(groups)] * (_TURN * _FRACTIONS / (2 * pi * ONE))
    return np.rint(normal * spreads[:, None])
