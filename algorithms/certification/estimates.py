"""G and L as measured at one point, on a sample. The proofs need their suprema, so these certify nothing."""

from dataclasses import replace

import torch
from torch import Tensor

from ...domain.certificates import Constants
from ...domain.params import Params
from ...domain.sites import OperationKind
from ..core.model import Model
from ..core.streams import first_drawn
from ..core.task import LearningTask
from ..federation.federation import Federation
from ..federation.local_sgd import gradient
from ..federation.operations import operation
from ..federation.site import Site
from .preconditions import LINEAR_HEADS
from .rounds import Stepping

_RECORDS = 64
_POWER_STEPS = 10
_NUDGE = 0.01


def estimate_constants(federation: Federation, model: Model, params: Params) -> Constants:
    replies = federation.metered().run(_measure, task=model.task, weights=model.weights, seed=params.seed).values()
    longest, curvature = (max(column) for column in zip(*replies, strict=True))
    general = Constants(gradient=longest, smoothness=curvature)
    convex = replace(general, convex=True, strong_convexity=model.task.ridge, reach=params.certification.radius)
    stable = Stepping.of(params, model.task).learning_rate < convex.step_limit and curvature > model.task.ridge
    return convex if params.model.head in LINEAR_HEADS and stable else general


@operation(OperationKind.STATISTICS)
def _measure(site: Site, task: LearningTask, weights: Tensor, seed: int) -> tuple[float, float]:
    """The longest gradient of one record, and the sample's sharpest curvature, by power iteration."""
    records = site.records(task)
    sample = records.take(first_drawn(records.streams, _RECORDS, seed))
    longest = max(
        (gradient(task.objective, weights, sample.take(row)) - task.ridge * weights).norm().item()
        for row in torch.arange(len(sample))[:, None]
    )
    here = gradient(task.objective, weights, sample)
    change = torch.randn(len(weights), generator=torch.Generator().manual_seed(seed)).to(weights)
    for _ in range(_POWER_STEPS):
        nudged = weights + _NUDGE * torch.nn.functional.normalize(change, dim=0)
        change = gradient(task.objective, nudged, sample) - here
    return longest, change.norm().item() / _NUDGE
