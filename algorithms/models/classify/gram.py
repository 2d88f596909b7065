"""A client's sufficient statistics for a ridge head, in a basis that depends on no other client.

The model's features are a linear function of that basis. So when an erasure changes the scaler, vocabulary or class
list, the server maps the statistics it has to the new features, and the other clients are not needed.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import torch
from scipy import sparse
from torch import Tensor

from ...federation.scope import Part
from ...federation.site import Site
from .census import Census
from .inputs import InputSpec, survey
from .preprocessor import Preprocessor, positions


@dataclass(frozen=True)
class LocalGram:
    """The blocks of [D S]ᵀ[D S].

    D holds the numbers less the client's own means (0 at gaps), then a constant 1. S holds indicators: of the gaps in
    each column that has any, of every category, and of every label, in the order of the census.
    """

    spec: InputSpec
    text_columns: tuple[str, ...]
    census: Census
    dense: np.ndarray
    mixed: np.ndarray
    """DᵀS."""
    indicators: np.ndarray
    """The upper triangle of SᵀS, which is sparse, as three rows: row, column and count."""

    def to_stored(self) -> tuple[dict[str, Tensor], dict[str, Any]]:
        census = self.census
        arrays = {"present": census.present, "means": census.means, "squares": census.squares}
        arrays |= {"dense": self.dense, "mixed": self.mixed, "indicators": self.indicators}
        about = {"spec": self.spec.to_json(), "text_columns": self.text_columns, "records": census.records}
        about |= {"categories": census.categories, "labels": census.labels}
        return {name: torch.tensor(array) for name, array in arrays.items()}, about

    @classmethod
    def from_stored(cls, tensors: Mapping[str, Tensor], about: Mapping[str, Any]) -> "LocalGram":
        present, means, squares, dense, mixed, indicators = (
            tensors[name].numpy() for name in ("present", "means", "squares", "dense", "mixed", "indicators")
        )
        census = Census(about["records"], present, means, squares, about["categories"], about["labels"])
        return cls(InputSpec.from_json(about["spec"]), tuple(about["text_columns"]), census, dense, mixed, indicators)


def local_gram(site: Site, spec: InputSpec) -> LocalGram:
    def compute(pieces: Iterable[pa.Table]) -> LocalGram:
        inputs, labels = spec.read_labelled(pieces, site.cache)
        census = Census.of(inputs, labels)
        gaps = np.isnan(inputs.numbers)
        dense = np.column_stack([np.where(gaps, 0, inputs.numbers - census.means), np.ones(len(labels))])
        tallied = zip([*inputs.categories, labels], [*census.categories, census.labels], strict=True)
        blocks = [sparse.csr_array(gaps[:, census.present < census.records].astype(np.float64))]
        blocks += [_one_hot(positions(text, list(tally)), len(tally)) for text, tally in tallied]
        indicators: Any = sparse.hstack(blocks, format="csr")
        pairs = sparse.triu(indicators.T @ indicators, format="coo")
        triples = np.stack([pairs.row, pairs.col, pairs.data]).astype(np.int32)
        # Through torch, whose thread count the pool fixes.
        squared = (torch.from_numpy(dense).T @ torch.from_numpy(dense)).numpy()
        return LocalGram(spec, survey(site), census, squared, (indicators.T @ dense).T, triples)

    return site.derived(Part.RETAINED, ("gram", spec), compute)


def normal_equations(preprocessor: Preprocessor, grams: Sequence[LocalGram]) -> tuple[np.ndarray, np.ndarray]:
    """XᵀX/n and XᵀY/n over all the clients' records, for the preprocessor's features X and one-hot labels Y."""
    width = preprocessor.width
    total = np.zeros((width + len(preprocessor.classes),) * 2)
    for gram in grams:
        dense_width, indicator_width = gram.mixed.shape
        rows, columns, values = zip(*_change_of_basis(preprocessor, gram.census), strict=True)
        change = sparse.csr_array((values, (rows, columns)), shape=(len(total), dense_width + indicator_width))
        from_dense, from_indicators = change[:, :dense_width], change[:, dense_width:]
        row, column, count = gram.indicators
        upper = sparse.csr_array((count.astype(np.float64), (row, column)), shape=(indicator_width,) * 2)
        cross = from_dense @ (from_indicators @ gram.mixed.T).T
        total += from_dense @ (from_dense @ gram.dense).T + cross + cross.T
        total += (from_indicators @ (upper + sparse.triu(upper, k=1).T) @ from_indicators.T).toarray()
    total /= sum(gram.census.records for gram in grams)
    return total[:width, :width], total[:width, width:]


def _change_of_basis(preprocessor: Preprocessor, census: Census) -> Iterator[tuple[int, int, float]]:
    """(column of [X Y], column of [D S], coefficient)."""
    numbers = constant = len(census.means)
    with_gaps = np.flatnonzero(census.present < census.records).tolist()
    gap_columns = {number: constant + 1 + offset for offset, number in enumerate(with_gaps)}
    for number, gain in enumerate(preprocessor.gains):
        shift = gain * (census.means[number] - preprocessor.means[number])
        yield number, number, gain
        yield number, constant, shift
        if number in gap_columns:
            yield number, gap_columns[number], -shift
    for offset, number in enumerate(preprocessor.flagged):
        if number in gap_columns:
            yield numbers + offset, gap_columns[number], preprocessor.indicator

    feature, local = numbers + len(preprocessor.flagged), constant + 1 + len(gap_columns)
    for vocabulary, tally in zip(preprocessor.vocabularies, census.categories, strict=True):
        yield from (
            (feature + ours, local + theirs, preprocessor.indicator) for ours, theirs in _matches(vocabulary, tally)
        )
        feature, local = feature + len(vocabulary), local + len(tally)
    yield feature, constant, 1.0
    yield from (
        (feature + 1 + ours, local + theirs, 1.0) for ours, theirs in _matches(preprocessor.classes, census.labels)
    )


def _matches(vocabulary: Sequence[str | None], tally: Mapping[str, int]) -> list[tuple[int, int]]:
    local = {value: position for position, value in enumerate(tally)}
    return [
        (position, local[value]) for position, value in enumerate(vocabulary) if value is not None and value in local
    ]


def _one_hot(codes: np.ndarray, size: int) -> sparse.csr_array:
    return sparse.csr_array((np.ones(len(codes)), codes, np.arange(len(codes) + 1)), shape=(len(codes), size))
