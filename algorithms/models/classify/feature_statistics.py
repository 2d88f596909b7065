"""The counts and moments that preprocessing is fitted from. They add up across clients."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from ....domain import schema
from ....domain.errors import InputError
from ....domain.requests import RequestKind
from ....domain.sites import OperationKind
from ...federation.operations import operation
from ...federation.scope import Part
from ...federation.site import Site
from .inputs import Inputs, InputSpec


@dataclass(frozen=True)
class FeatureStatistics:
    records: int
    present: np.ndarray
    """For each column of numbers, how many records have a value."""
    means: np.ndarray
    squares: np.ndarray
    """Summed squared distances from the mean."""
    categories: Sequence[Mapping[str, int]]
    labels: Mapping[str, int]
    target_mean: float = 0.0
    target_squares: float = 0.0

    @property
    def with_missing(self) -> list[int]:
        """The columns of numbers in which some record has none."""
        return np.flatnonzero(self.present < self.records).tolist()

    def fits(self, spec: InputSpec, records: int) -> bool:
        return (
            (self.records, len(self.categories)) == (records, len(spec.categorical))
            and self.present.shape == self.squares.shape == self.means.shape == (len(self.means),)
            and (len(self.means) == len(spec.numeric) or bool(spec.vector or spec.texts))
            and bool(((self.present >= 0) & (self.present <= records) & (self.squares >= 0)).all())
            and all(0 < count <= records for tally in (*self.categories, self.labels) for count in tally.values())
        )

    @classmethod
    def of(cls, inputs: Inputs, labels: pa.Array) -> "FeatureStatistics":
        present = (~np.isnan(inputs.numbers)).sum(axis=0)
        means = np.nansum(inputs.numbers, axis=0) / np.maximum(present, 1)
        squares = np.nansum((inputs.numbers - means) ** 2, axis=0)
        targets = np.zeros(1) if inputs.targets is None or not len(labels) else inputs.targets
        of_targets = float(targets.mean()), float(targets.var() * len(targets))
        tallies = [_tally(text) for text in inputs.categories]
        return cls(len(labels), present, means, squares, tallies, _tally(labels), *of_targets)

    @classmethod
    def merged(cls, parts: Sequence["FeatureStatistics"]) -> "FeatureStatistics":
        """Sums of squares are moved to the common mean, which stays accurate for values far from zero."""
        if len(widths := {len(part.means) for part in parts}) > 1:
            raise InputError(f"The embeddings have different lengths: {sorted(widths)}. Use one model for them all.")
        present = np.sum([part.present for part in parts], axis=0)
        means = np.sum([part.present * part.means for part in parts], axis=0) / np.maximum(present, 1)
        squares = np.sum([part.squares + part.present * (part.means - means) ** 2 for part in parts], axis=0)
        categories = [_added(tallies) for tallies in zip(*(part.categories for part in parts), strict=True)]
        labels = _added([part.labels for part in parts])
        records = sum(part.records for part in parts)
        mean = sum(part.records * part.target_mean for part in parts) / max(records, 1)
        of_targets = sum(part.target_squares + part.records * (part.target_mean - mean) ** 2 for part in parts)
        return cls(records, present, means, squares, categories, labels, mean, of_targets)


@operation(OperationKind.STATISTICS, lambda statistics, asked: statistics.fits(asked.spec, asked.counts[Part.RETAINED]))
def collect_statistics(site: Site, spec: InputSpec, part: Part = Part.RETAINED) -> FeatureStatistics:
    def count(chunks: Iterable[pa.Table]) -> FeatureStatistics:
        inputs, labels = spec.read_labelled(chunks, site.cache)
        found = FeatureStatistics.of(inputs, labels)
        if spec.min_subjects == 1 or part is Part.PUBLIC:
            return found
        *categories, classes = (
            shared_tally(site, part, text, spec.min_subjects) for text in (*inputs.categories, labels)
        )
        return replace(found, categories=categories, labels=found.labels if spec.has_targets else classes)

    site.check_min_subjects(spec.min_subjects)
    return site.derived(part, ("statistics", spec), count, [*spec.columns, schema.LABEL])


def shared_tally(site: Site, part: Part, text: pa.Array, min_subjects: int) -> dict[str, int]:
    """The counts of those of the part's values that enough people have."""
    subjects = site.keys[schema.pseudonym_column(RequestKind.SUBJECT)].filter(site.mask(part))
    people = Counter(value for value, _ in set(zip(text.to_pylist(), subjects.to_pylist(), strict=True)))
    return {value: count for value, count in _tally(text).items() if people[value] >= min_subjects}


def _tally(text: pa.Array) -> dict[str, int]:
    values, counts = text.value_counts().flatten()
    return dict(sorted(zip(values.to_pylist(), counts.to_pylist(), strict=True)))


def _added(tallies: Sequence[Mapping[str, int]]) -> dict[str, int]:
    total: Counter[str] = Counter()
    for tally in tallies:
        total.update(tally)
    return dict(sorted(total.items()))
