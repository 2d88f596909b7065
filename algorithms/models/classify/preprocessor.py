"""Turn raw columns into a feature vector. Everything here is fitted on data, and so is part of the model."""

from collections.abc import Container, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from math import sqrt

import numpy as np
import pyarrow as pa

from ....domain.params.model import ModelParams
from ....domain.records import JsonRecord
from .feature_statistics import FeatureStatistics
from .inputs import Inputs, InputSpec, pc

_ROUNDING = 1e-12


@dataclass(frozen=True)
class Preprocessor(JsonRecord):
    """Features are the centred and scaled numbers, missing-value flags, one-hot categories, and a constant 1.

    Without that constant a vector has about unit length, so one ridge and one step size suit every table.
    """

    spec: InputSpec
    means: Sequence[float]
    gains: Sequence[float]
    flagged: Sequence[int | None]
    """The positions of the numbers that had missing values. None stands where only erased records had one."""
    vocabularies: Sequence[Sequence[str | None]]
    """None stands where an erased value was."""
    classes: Sequence[str | None]
    class_weights: Sequence[float] = ()
    target_mean: float = 0.0
    target_scale: float = 1.0
    """A numeric label is trained on in units of this, about that mean."""

    @classmethod
    def fit(cls, spec: InputSpec, statistics: FeatureStatistics, settings: ModelParams) -> "Preprocessor":
        classes, vocabularies = (
            in_natural_order(statistics.labels),
            [_vocabulary(tally, settings) for tally in statistics.categories],
        )
        weights = _balanced(classes, statistics) if settings.class_weight else ()
        if spec.is_raw:
            return cls(spec, [0.0] * len(statistics.means), [1.0] * len(statistics.means), [], [], classes, weights)
        spreads = np.sqrt(statistics.squares / np.maximum(statistics.present, 1))
        lengths = np.full_like(spreads, 1 / sqrt(len(spec.columns)))
        for block in spec.blocks(len(spreads)):
            # A text weighs as much as all the other columns, or the ridge would flatten its many small numbers.
            spreads[block], lengths[block] = np.linalg.norm(spreads[block]), 1
        varies = spreads > _ROUNDING * np.abs(statistics.means)
        means, target = (
            statistics.means,
            (statistics.target_mean, sqrt(statistics.target_squares / max(statistics.records, 1)) or 1.0),
        )
        if settings.head == "kernel":
            means, spreads = _on_a_grid(means * varies, np.where(varies, spreads, 1))
            target = [value.item() for value in _on_a_grid(*np.array(target))]
        gains = np.divide(lengths, spreads, out=np.zeros_like(spreads), where=varies)
        return cls(
            spec,
            means.tolist(),
            gains.tolist(),
            statistics.with_missing,
            vocabularies,
            classes,
            weights,
            *target,
        )

    @property
    def unit(self) -> float:
        """What brings the features from about unit length to about unit entries, as a user's network expects them."""
        return 1.0 if self.spec.is_raw else sqrt(len(self.means) if self.spec.vector else len(self.spec.columns))

    @property
    def width(self) -> int:
        return len(self.means) + len(self.flagged) + sum(map(len, self.vocabularies)) + 1

    @property
    def flagged_numbers(self) -> list[int]:
        return [number for number in self.flagged if number is not None]

    @property
    def indicator(self) -> float:
        """The value of a set flag or category."""
        return 1 / sqrt(len(self.spec.columns))

    def features(self, inputs: Inputs) -> np.ndarray:
        """A missing value counts as the mean. A category outside the vocabulary sets nothing."""
        features = np.zeros((len(inputs.numbers), self.width))
        start, missing = len(self.means), np.isnan(inputs.numbers)
        features[:, :start] = np.where(missing, 0, (inputs.numbers - np.array(self.means)) * np.array(self.gains))
        for place, number in enumerate(self.flagged, start):
            if number is not None:
                features[:, place] = missing[:, number] * self.indicator
        start += len(self.flagged)
        for text, vocabulary in zip(inputs.categories, self.vocabularies, strict=True):
            found = positions(text, vocabulary)
            features[found >= 0, start + found[found >= 0]] = self.indicator
            start += len(vocabulary)
        features[:, -1] = 1
        return features

    def close_to(self, other: "Preprocessor") -> bool:
        """Equal, up to the rounding that another machine may bring."""
        unscaled = {"means": (), "gains": (), "target_mean": 0, "target_scale": 0}
        if replace(self, class_weights=[*self.class_weights], **unscaled) != replace(
            other, class_weights=[*other.class_weights], **unscaled
        ):
            return False
        if (
            max(abs(self.target_mean - other.target_mean), abs(self.target_scale - other.target_scale))
            > 1e-9 * self.target_scale
        ):
            return False
        shifts = (np.array(self.means) - other.means) * self.gains
        return np.allclose(shifts, 0, atol=1e-9) and np.allclose(self.gains, other.gains, rtol=1e-9, atol=0)

    def refitted(self, statistics: FeatureStatistics, settings: ModelParams) -> "Preprocessor":
        """The same layout and classes, with the counted records' scaling, and only their flags and categories."""
        fresh = self.fit(self.spec, statistics, settings)
        if settings.head == "kernel":
            # Its weights cannot be carried to another scaler. Only that of a column which no longer varies goes.
            varies, targets = (
                np.array(fresh.gains) != 0,
                {"target_mean": self.target_mean, "target_scale": self.target_scale},
            )
            fresh = replace(
                fresh, means=(varies * self.means).tolist(), gains=(varies * self.gains).tolist(), **targets
            )
        pairs = zip(self.vocabularies, map(set, fresh.vocabularies), strict=True)
        return replace(
            fresh,
            flagged=[number if number in fresh.flagged else None for number in self.flagged],
            vocabularies=[[value if value in kept else None for value in vocabulary] for vocabulary, kept in pairs],
            classes=self.classes,
            class_weights=_balanced(self.classes, statistics) if settings.class_weight else (),
        )

    def with_only(self, labels: Container[str | None]) -> "Preprocessor":
        return replace(self, classes=[name if name in labels else None for name in self.classes])


def positions(text: pa.Array, vocabulary: Sequence[str | None]) -> np.ndarray:
    """Each value's place in the vocabulary, or -1."""
    found = pc.index_in(text, value_set=pa.array(vocabulary, pa.string())).fill_null(-1)
    return found.to_numpy(zero_copy_only=False).astype(np.int64)


def _on_a_grid(means: np.ndarray, spreads: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """So coarse that few erasures change them. The odd offset keeps round figures away from the cells' edges."""
    spreads = 2 ** (np.floor(2 * np.log2(spreads) + 0.5137) / 2)
    return spreads * np.floor(means / spreads + 0.5137), spreads


def _balanced(classes: Sequence[str | None], statistics: FeatureStatistics) -> list[float]:
    counts = [statistics.labels.get(name or "", 0) for name in classes]
    return [statistics.records / (len(statistics.labels) * count) if count else 0.0 for count in counts]


def _vocabulary(tally: Mapping[str, int], settings: ModelParams) -> list[str]:
    common = [value for value, count in tally.items() if count >= settings.min_category_records]
    return sorted(sorted(common, key=lambda value: (-tally[value], value))[: settings.max_categories])


def in_natural_order(labels: Iterable[str]) -> list[str]:
    return sorted(labels, key=lambda label: (0, len(label), label) if label.isdecimal() else (1, 0, label))
