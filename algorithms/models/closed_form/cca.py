"""Regularised canonical correlation of the frozen towers' embeddings, from their means and sums of products."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, cast

import numpy as np
import torch
from threadpoolctl import threadpool_limits

from ...core.model import Model
from ...core.state_store import StateStore
from ...core.streams import first_drawn
from ...core.task import Records
from ...federation.codec import sendable
from ...federation.federation import Federation
from ...federation.scope import Part
from ..retrieval.cca import Cca
from ..retrieval.encoder import DualEncoder
from .packed import lower_triangle
from .solver import STATISTICS, Solver
from .sums import Sums, checked_sums, current_sums, sums_errors

_ONE = 2**14
_ENCODER = f"{STATISTICS}/encoder"
_RECORDS_TO_VALIDATE, _FEWEST_RECORDS = 1000, 20
_REGULARISERS, _FROZEN_WEIGHTS = (1, 0.3, 0.1, 0.03), (64, 16, 8, 4, 2, 1, 0.5, 0.1)
"""A regulariser is a fraction of the mean square of an embedding's entries. Of equal results the first is kept."""
_WITHOUT_PUBLIC_RECORDS = 0.3, 4


@sendable
@dataclass(frozen=True)
class CcaDesign:
    task: Cca

    @property
    def digest(self) -> str:
        return Cca(self.task.encoder).digest

    @property
    def widths(self) -> tuple[int, int]:
        return 1 + 2 * self.task.width, 0

    def whole_numbers(self, records: Records) -> tuple[np.ndarray, np.ndarray]:
        """A row for each caption: 1, the image's embedding and the caption's."""
        images, texts = _pairs(records)
        rows = np.rint(np.hstack([np.ones((len(texts), 1)), images, texts]) * _ONE)
        return rows, rows[:, :0]


class CcaSolver(Solver):
    subtracts = True

    def solve(self, federation: Federation, state_store: StateStore) -> Model:
        # The embeddings' width is kept, since finding it would ask every client.
        if not state_store.has(_ENCODER):
            state_store.put(_ENCODER, {}, **Cca.fit(self.params, federation).encoder.to_json())
        task = Cca(DualEncoder.from_json(state_store.get(_ENCODER).about))
        return self._solved(federation, task, current_sums(federation, state_store, CcaDesign(task)))

    def check(
        self, federation: Federation, state_store: StateStore, model: Model, changed: list[str]
    ) -> dict[str, Any]:
        checked_sums(federation, state_store, CcaDesign(cast(Cca, model.task)), changed)
        return {"check": "probe of the changed clients"}

    def errors_in_full(self, federation: Federation, state_store: StateStore, model: Model) -> Iterator[str]:
        design = CcaDesign(task := cast(Cca, model.task))
        if errors := list(sums_errors(federation, state_store, design)):
            yield from errors
            return
        solved = self._solved(federation, task, checked_sums(federation, state_store, design, []))
        # Directions are unique only up to a rotation where correlations tie, and the scores do not depend on it.
        forms = [
            one["image.weight"].T @ one["text.weight"] for one in map(task.factors, (solved.weights, model.weights))
        ]
        if solved.task.digest != task.digest or (forms[0] - forms[1]).norm() > 1e-4 * forms[0].norm():
            yield "Its weights are not the solution of its sums."

    def _solved(self, federation: Federation, task: Cca, sums: Sums) -> Model:
        public = None
        if federation.server.count(Part.PUBLIC) >= _FEWEST_RECORDS:
            drawn = federation.server.drawn(task, Part.PUBLIC, _RECORDS_TO_VALIDATE, self.params.seed)
            public = drawn.take(first_drawn(drawn.streams, None, self.params.seed))
        with threadpool_limits(1):  # the last digits of a factorisation depend on the number of threads
            moments = _Moments(sums, task.width)
            regulariser, frozen_weight = _best_on(public, moments) if public else _WITHOUT_PUBLIC_RECORDS
            parts = [part.ravel() for projection in moments.projections(regulariser) for part in projection]
        return Model(Cca(task.encoder, regulariser, frozen_weight), torch.from_numpy(np.concatenate(parts)).float())


class _Moments:
    def __init__(self, sums: Sums, width: int) -> None:
        second = lower_triangle(sums.products, 1 + 2 * width)
        second /= second[0, 0]
        sides, means = (slice(1, 1 + width), slice(1 + width, None)), second[:, 0].copy()
        second -= np.outer(means, means)
        self.width, self.means = width, [means[side] for side in sides]
        self.spectra = [np.linalg.eigh(second[side, side], UPLO="L") for side in sides]
        self.cross = self.spectra[0].eigenvectors.T @ second[sides[1], sides[0]].T @ self.spectra[1].eigenvectors
        self._found: dict[float, list[tuple[np.ndarray, np.ndarray]]] = {}

    def projections(self, regulariser: float) -> list[tuple[np.ndarray, np.ndarray]]:
        """Each tower's weight and bias. A direction is weighted by its correlation."""
        if regulariser not in self._found:
            whitening = [(one.eigenvalues.clip(0) + regulariser / self.width) ** -0.5 for one in self.spectra]
            left, correlations, right = np.linalg.svd(whitening[0][:, None] * self.cross * whitening[1])
            sides = zip((left.T, right), whitening, self.spectra, strict=True)
            weights = [(correlations[:, None] * turn * scales) @ one.eigenvectors.T for turn, scales, one in sides]
            self._found[regulariser] = [(one, -one @ mean) for one, mean in zip(weights, self.means, strict=True)]
        return self._found[regulariser]


def _best_on(public: Records, moments: _Moments) -> tuple[float, float]:
    """By the mean log rank of a caption's own image, and of an image's own first caption."""
    frozen = public["image"].double().numpy(), public["text"][:, 0].double().numpy()
    is_rival, ranks = (public["image_key"][:, None] != public["image_key"]).numpy(), {}
    of_frozen = frozen[0] @ frozen[1].T
    for regulariser in _REGULARISERS:
        images, texts = (
            side @ weight.T + bias
            for side, (weight, bias) in zip(frozen, moments.projections(regulariser), strict=True)
        )
        cosines = images @ texts.T / np.outer(*(np.linalg.norm(side, axis=1) for side in (images, texts))).clip(1e-24)
        for frozen_weight in _FROZEN_WEIGHTS:
            scores = cosines + frozen_weight * of_frozen
            ahead = [((way >= way.diagonal()) & is_rival).sum(axis=0) for way in (scores, scores.T)]
            ranks[regulariser, frozen_weight] = np.log1p(ahead).mean()
    return min(ranks, key=ranks.__getitem__)


def _pairs(records: Records) -> tuple[np.ndarray, np.ndarray]:
    counts = records["captions"]
    texts = records["text"][torch.arange(records["text"].shape[1]) < counts[:, None]]
    return records["image"].repeat_interleave(counts, dim=0).double().numpy(), texts.double().numpy()
