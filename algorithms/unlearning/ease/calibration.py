"""How much to cut: the scale at which forgotten records look like held-out ones, given a prior. Not in the paper."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import isfinite, sqrt

import numpy as np
import torch
from torch import Tensor

from ....domain.sites import OperationKind
from ...core.model import Model
from ...core.task import LearningTask, Records
from ...evaluation.membership import Scores
from ...evaluation.metrics import calibration_half, strata_of
from ...federation.federation import Federation
from ...federation.operations import operation
from ...federation.scope import Part
from ...federation.site import Site

MAX_SCALE = 2.0
SCALES = tuple(np.linspace(0, MAX_SCALE, 9).tolist())
MIN_SUBJECTS = 10
"""The fewest forgotten subjects, and held-out ones, in the calibration half that give a usable standard error."""
PRIOR_WIDTH = 0.1
"""About how much the best scale varied between requests on Flickr8k."""
_CLEAR_Z = 3.0


@dataclass(frozen=True)
class Gap:
    """The forgotten subjects' mean score less the held-out ones', with its standard error."""

    size: float
    error: float


@dataclass(frozen=True)
class Calibration:
    scale: float
    z: float
    """The gap that remains, in standard errors. Above 0 the forgotten records still do better."""

    @property
    def leaves_a_gap(self) -> bool:
        return abs(self.z) > _CLEAR_Z


def has_enough_records(federation: Federation) -> bool:
    counts = [federation.counts[client] for client in _clients_with_held_out_records(federation)]
    return all(sum(count[part] for count in counts) >= 2 * MIN_SUBJECTS for part in (Part.FORGET, Part.NON_MEMBERS))


def calibrate(federation: Federation, uncut: Model, cut: Tensor, start: float, seed: int) -> Calibration | None:
    """The likeliest scale, from one message to each forget client. None if there is too little to compare."""
    shared = {"task": uncut.task, "weights": uncut.weights, "cut": cut, "seed": seed}
    replies = federation.run(_scores_by_scale, _clients_with_held_out_records(federation), **shared)
    found = [gap_of(Scores.joined(scores)) for scores in zip(*filter(None, replies.values()), strict=True)]
    gaps = [gap for gap in found if gap]
    return likeliest(gaps, start) if len(gaps) == len(SCALES) else None


def likeliest(gaps: Sequence[Gap], start: float) -> Calibration:
    """The posterior's mode, given the gap at each of SCALES. At the right scale the gap is noise: z is standard normal.

    The prior is a Cauchy around `start`: its peak holds against a noisy or flat curve, its tails yield to a clear one.
    """
    scales = np.append(np.linspace(0, MAX_SCALE, 1001), start)
    sizes, errors = (np.interp(scales, SCALES, values) for values in np.array([(g.size, g.error) for g in gaps]).T)
    z = sizes / np.maximum(errors, 1e-12)
    best = np.argmin(z**2 / 2 + np.log1p(((scales - start) / PRIOR_WIDTH) ** 2))
    return Calibration(round(float(scales[best]), 6), float(z[best]))


def gap_of(scores: Scores) -> Gap | None:
    """Subjects' mean scores regressed on membership, with an intercept for each stratum and White's standard error.

    Means are steadier than ranks here: memorising shows in the few hard records, which an AUC gives no extra weight.
    """
    keys = torch.stack([scores.strata, scores.members.long(), scores.subjects], dim=1).numpy()
    units, unit_of = np.unique(keys, axis=0, return_inverse=True)
    stratum_of = np.unique(units[:, 0], return_inverse=True)[1]
    values, members = (
        column - _means(column, stratum_of)[stratum_of]
        for column in (_means(scores.values.numpy(), unit_of.ravel()), units[:, 1])
    )
    if min((members > 0).sum(), (members < 0).sum()) < MIN_SUBJECTS:
        return None
    spread = float(members @ members)
    size = float(members @ values) / spread
    error = sqrt(np.square(members * (values - size * members)).sum()) / spread
    return Gap(size, error) if isfinite(error) else None


def _means(values: np.ndarray, groups: np.ndarray) -> np.ndarray:
    return np.bincount(groups, weights=values) / np.bincount(groups)


def _clients_with_held_out_records(federation: Federation) -> list[str]:
    return [client for client in federation.forget_clients() if federation.counts[client][Part.NON_MEMBERS]]


@operation(
    OperationKind.SCORES,
    lambda found, _: len(found) in (0, len(SCALES)) and all(one.has_length(len(one.values)) for one in found),
)
def _scores_by_scale(site: Site, task: LearningTask, weights: Tensor, cut: Tensor, seed: int) -> list[Scores]:
    parts = (Part.FORGET, Part.NON_MEMBERS)
    records = Records.joined([site.records(task, part) for part in parts])
    members = torch.arange(len(records)) < site.count(Part.FORGET)
    half = calibration_half(records.subjects, seed)
    strata, records, members = (
        torch.cat([strata_of(site, part) for part in parts])[half],
        records.take(half),
        members[half],
    )
    if members.all() or not members.any():
        return []
    if task.needs_gallery and len(records["image_key"].unique()) < 2:
        return []

    def losses(at: Tensor) -> Tensor:
        # The records are their own gallery: the server's would cost more to send than the rest of the method.
        return task.assess(at, records, records if task.needs_gallery else None).losses.double()

    reference = losses(task.initial_weights(seed)) if task.starts_pretrained else 0.0
    return [Scores(reference - losses(weights - scale * cut), members, strata, records.subjects) for scale in SCALES]
