"""How much to cut: until the calibration half of the forgotten records looks like held-out ones. Not in the paper."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from ....domain.gate import CHANCE
from ...audit.measuring import calibration_half, strata_of
from ...audit.membership import Z_95, Scores, attack
from ...federation.federation import Federation
from ...federation.scope import Part
from ...federation.site import Site
from ...models.model import Model
from ...models.task import LearningTask
from .probing import joined

MAX_SCALE = 2.0
SCALES = tuple(np.linspace(0, MAX_SCALE, 9).tolist())
MIN_RECORDS = 20
"""Forgotten ones, and held-out ones. With fewer, half of them say nothing about the cut and the audit needs them."""


@dataclass(frozen=True)
class Calibration:
    scale: float
    auc: float
    at_chance: bool


def has_enough_records(federation: Federation) -> bool:
    counts = [federation.counts[client] for client in _holders_with_held_out_records(federation)]
    return all(sum(count[part] for count in counts) >= MIN_RECORDS for part in (Part.FORGET, Part.NON_MEMBERS))


def calibrate(federation: Federation, uncut: Model, cut: Tensor, start: float, seed: int) -> Calibration | None:
    """One message to each holder, which scores every scale. None if the calibration half has nothing to compare."""
    shared = {"task": uncut.task, "weights": uncut.weights, "cut": cut, "seed": seed}
    replies = federation.run(_scores_by_scale, _holders_with_held_out_records(federation), **shared)
    found = [attack(Scores.joined(scores)) for scores in zip(*filter(None, replies.values()), strict=True)]
    attacks = [one for one in found if one]
    if len(attacks) < len(SCALES):
        return None
    error = float(np.median([max(one.high - one.auc, one.auc - one.low) for one in attacks])) / Z_95
    return nearest_at_chance([one.auc for one in attacks], error, start)


def nearest_at_chance(aucs: Sequence[float], error: float, start: float) -> Calibration:
    """The scale nearest to `start` whose AUC is within one standard error of chance, or else the nearest to chance.

    Aiming at exactly 0.5 would copy the noise of a few dozen held-out records into the model.
    """
    scales = np.append(np.linspace(0, MAX_SCALE, 1001), start)
    curve = np.interp(scales, SCALES, aucs)
    excess = np.maximum(np.abs(curve - CHANCE) - error, 0)
    best = np.lexsort((np.abs(scales - start), excess))[0]
    return Calibration(round(float(scales[best]), 6), float(curve[best]), bool(excess[best] == 0))


def _holders_with_held_out_records(federation: Federation) -> list[str]:
    return [client for client in federation.holders() if federation.counts[client][Part.NON_MEMBERS]]


def _scores_by_scale(site: Site, task: LearningTask, weights: Tensor, cut: Tensor, seed: int) -> list[Scores]:
    parts = (Part.FORGET, Part.NON_MEMBERS)
    records = joined([site.records(task, part) for part in parts])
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
