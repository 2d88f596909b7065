"""A client's sufficient statistics for a ridge head, in a basis that depends on no other client.

The model's features are a linear function of that basis. So when an erasure changes the scaler, vocabulary or class
list, the server maps the statistics it has to the new features, and the other clients are not needed.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import torch
from scipy import sparse
from torch import Tensor

from ....domain import schema
from ....domain.sites import OperationKind
from ...federation.operations import Asked, operation
from ...federation.scope import Part
from ...federation.site import Site
from .feature_statistics import FeatureStatistics
from .inputs import InputSpec, columns_with_words
from .preprocessor import Preprocessor, positions


@dataclass(frozen=True)
class LocalGram:
    """The blocks of [D S]ᵀ[D S].

    D holds the numbers less the client's own means (0 where missing), then a constant 1. S holds indicators:
    of the missing values in each column that has any, of every category, and of every label, in the statistics' order.
    """

    spec: InputSpec
    text_columns: tuple[str, ...]
    statistics: FeatureStatistics
    dense: np.ndarray
    mixed: np.ndarray
    """DᵀS."""
    indicators: np.ndarray
    """The upper triangle of SᵀS, which is sparse, as three rows: row, column and count."""
    with_targets: np.ndarray | None = None
    """[D S]ᵀy, for labels that are numbers, less the client's own mean of them."""

    def to_stored(self) -> tuple[dict[str, Tensor], dict[str, Any]]:
        statistics = self.statistics
        arrays = {"present": statistics.present, "means": statistics.means, "squares": statistics.squares}
        arrays |= {"dense": self.dense, "mixed": self.mixed, "indicators": self.indicators}
        if self.with_targets is not None:
            arrays |= {"with_targets": self.with_targets}
        about = {"spec": self.spec.to_json(), "text_columns": self.text_columns, "records": statistics.records}
        about |= {"categories": statistics.categories, "labels": statistics.labels}
        about |= {"targets": (statistics.target_mean, statistics.target_squares)}
        return {name: torch.tensor(array) for name, array in arrays.items()}, about

    @classmethod
    def from_stored(cls, tensors: Mapping[str, Tensor], about: Mapping[str, Any]) -> "LocalGram":
        present, means, squares, dense, mixed, indicators = (
            tensors[name].numpy() for name in ("present", "means", "squares", "dense", "mixed", "indicators")
        )
        tallies = about["categories"], about["labels"]
        statistics = FeatureStatistics(about["records"], present, means, squares, *tallies, *about.get("targets", ()))
        spec, with_targets = InputSpec.from_json(about["spec"]), tensors.get("with_targets")
        blocks = dense, mixed, indicators, None if with_targets is None else with_targets.numpy()
        return cls(spec, tuple(about["text_columns"]), statistics, *blocks)


def _gram_fits(gram: LocalGram, asked: Asked) -> bool:
    found = gram.statistics
    dense, indicators = len(found.means) + 1, sum(map(len, (found.with_missing, *found.categories, found.labels)))
    return (
        gram.spec == asked.spec
        and found.fits(gram.spec, asked.counts[Part.RETAINED])
        and (gram.dense.shape, gram.mixed.shape, len(gram.indicators)) == ((dense, dense), (dense, indicators), 3)
        and 0 <= gram.indicators[:2].min() <= gram.indicators[:2].max() < indicators
    )


@operation(OperationKind.SUMS, _gram_fits)
def local_gram(site: Site, spec: InputSpec) -> LocalGram:
    def compute(chunks: Iterable[pa.Table]) -> LocalGram:
        inputs, labels = spec.read_labelled(chunks, site.cache)
        statistics = FeatureStatistics.of(inputs, labels)
        missing = np.isnan(inputs.numbers)
        dense = np.column_stack([np.where(missing, 0, inputs.numbers - statistics.means), np.ones(len(labels))])
        tallied = zip([*inputs.categories, labels], [*statistics.categories, statistics.labels], strict=True)
        blocks = [sparse.csr_array(missing[:, statistics.with_missing].astype(np.float64))]
        blocks += [_one_hot(positions(text, list(tally)), len(tally)) for text, tally in tallied]
        indicators: Any = sparse.hstack(blocks, format="csr")
        pairs = sparse.triu(indicators.T @ indicators, format="coo")
        triples = np.stack([pairs.row, pairs.col, pairs.data]).astype(np.int32)
        # Through torch, whose thread count the pool fixes.
        squared = (torch.from_numpy(dense).T @ torch.from_numpy(dense)).numpy()
        # A column that was read as numbers has no word, unless the spec is that of the public records.
        text = columns_with_words(dict(zip(spec.categorical, inputs.categories, strict=True)))
        with_targets = None
        if inputs.targets is not None:
            centred = inputs.targets - statistics.target_mean
            with_targets = np.concatenate([(dense * centred[:, None]).sum(axis=0), indicators.T @ centred])
        return LocalGram(spec, text, statistics, squared, (indicators.T @ dense).T, triples, with_targets)

    site.check_min_subjects(1)
    return site.derived(Part.RETAINED, ("gram", spec), compute, [*spec.columns, schema.LABEL])


def normal_equations(preprocessor: Preprocessor, grams: Sequence[LocalGram]) -> tuple[np.ndarray, np.ndarray]:
    """XᵀX/n and XᵀY/n over all the clients' records, for the preprocessor's features X and one-hot labels Y.

    The numbers, their flags and the constant are a small linear map of a client's own. Its categories and labels only
    move to other places, and those that the model lacks to a spare last one.
    """
    width, numbers = preprocessor.width, len(preprocessor.means)
    size, mapped = width + len(preprocessor.classes) + 1, [*range(numbers + len(preprocessor.flagged)), width - 1]
    squares, cross, pairs = np.zeros((len(mapped),) * 2), np.zeros((size, len(mapped))), np.zeros(size * size)
    for gram in grams:
        change, places = _change_of_basis(preprocessor, gram.statistics), _places(preprocessor, gram.statistics)
        dense, mixed = _with_missing_in_d(gram)
        squares += change @ (change @ dense).T
        known = places < size - 1
        cross[places[known]] += (change @ mixed[:, known]).T
        row, column, count = gram.indicators
        np.add.at(pairs, places[row] * size + places[column], count.astype(np.float64))
    total = pairs.reshape(size, size)
    total += np.triu(total, k=1).T
    total[:, mapped], total[mapped] = cross, cross.T
    total[np.ix_(mapped, mapped)] = squares
    total[numbers : width - 1] *= preprocessor.indicator
    total[:, numbers : width - 1] *= preprocessor.indicator
    total /= sum(gram.statistics.records for gram in grams)
    moments = _with_targets(preprocessor, grams) if preprocessor.spec.has_targets else total[:width, width:-1]
    return total[:width, :width], moments


def _with_targets(preprocessor: Preprocessor, grams: Sequence[LocalGram]) -> np.ndarray:
    """Xᵀy/n as one column, for the centred and scaled labels y."""
    width, numbers = preprocessor.width, len(preprocessor.means)
    total = np.zeros(width + len(preprocessor.classes) + 1)
    for gram in grams:
        assert gram.with_targets is not None
        # The row of D's constant holds the sum of each column, which carries the client's mean to the common one.
        sums, statistics = np.concatenate([gram.dense[-1], gram.mixed[-1]]), gram.statistics
        products = gram.with_targets + (statistics.target_mean - preprocessor.target_mean) * sums
        change = _change_of_basis(preprocessor, statistics)
        total[[*range(numbers + len(preprocessor.flagged)), width - 1]] += (
            change @ products[: numbers + 1 + len(statistics.with_missing)]
        )
        np.add.at(total, _places(preprocessor, statistics), products[numbers + 1 :])
    total[numbers : width - 1] *= preprocessor.indicator
    return total[:width, None] / (preprocessor.target_scale * sum(gram.statistics.records for gram in grams))


def _with_missing_in_d(gram: LocalGram) -> tuple[np.ndarray, np.ndarray]:
    """DᵀD and DᵀS, for a D that ends with the indicators of the missing values."""
    missing = len(gram.statistics.with_missing)
    row, column, count = gram.indicators[:, gram.indicators[0] < missing]
    of_missing = np.zeros((missing, gram.mixed.shape[1]))
    of_missing[row, column] = count
    of_missing[:, :missing] += np.triu(of_missing[:, :missing], k=1).T
    mixed = np.vstack([gram.mixed, of_missing])
    return np.hstack([np.vstack([gram.dense, gram.mixed[:, :missing].T]), mixed[:, :missing]]), mixed


def _change_of_basis(preprocessor: Preprocessor, statistics: FeatureStatistics) -> sparse.csr_array:
    """The map from that D to the scaled numbers, their flags as 0 or 1, and the constant."""
    numbers = constant = len(statistics.means)
    missing_columns = {number: constant + 1 + offset for offset, number in enumerate(statistics.with_missing)}
    entries = [(numbers + len(preprocessor.flagged), constant, 1.0)]
    for number, gain in enumerate(preprocessor.gains):
        shift = gain * (statistics.means[number] - preprocessor.means[number])
        entries += [(number, number, gain), (number, constant, shift)]
        if number in missing_columns:
            entries.append((number, missing_columns[number], -shift))
    for offset, number in enumerate(preprocessor.flagged):
        if number in missing_columns:
            entries.append((numbers + offset, missing_columns[number], 1.0))
    rows, columns, values = zip(*entries, strict=True)
    return sparse.csr_array((values, (rows, columns)), shape=(rows[0] + 1, constant + 1 + len(missing_columns)))


def _places(preprocessor: Preprocessor, statistics: FeatureStatistics) -> np.ndarray:
    """For each column of S, its column of [X Y]. Both go column by column, so an upper triangle stays one."""
    spare = preprocessor.width + len(preprocessor.classes)
    places = [spare] * len(statistics.with_missing)

    def match(names: Sequence[str | None], tally: Mapping[str, int], start: int) -> None:
        ours = {name: place for place, name in enumerate(names, start)}
        places.extend([ours.get(value, spare) for value in tally])

    start = len(preprocessor.means) + len(preprocessor.flagged)
    for vocabulary, tally in zip(preprocessor.vocabularies, statistics.categories, strict=True):
        match(vocabulary, tally, start)
        start += len(vocabulary)
    match(preprocessor.classes, statistics.labels, preprocessor.width)
    return np.array(places, dtype=np.int64)


def _one_hot(codes: np.ndarray, size: int) -> sparse.csr_array:
    return sparse.csr_array((np.ones(len(codes)), codes, np.arange(len(codes) + 1)), shape=(len(codes), size))
