"""The loss and utility on test records as training goes on."""

from math import ceil, isfinite

from ...domain.params import Params
from ..core.task import LearningTask
from ..federation.fedavg import Observer, Round
from ..federation.federation import Federation
from ..federation.local_sgd import LocalTrainingConfig, batches
from ..federation.scope import Part

_POINTS = 15
_RECORDS, _RECORDS_ON_A_BACKBONE = 2000, 32


class TrainingCurve:
    def __init__(self, federation: Federation, params: Params) -> None:
        self.points: list[dict[str, float]] = []
        self._server, self._params = federation.server, params

    def observer(self, task: LearningTask) -> Observer:
        """It reads a fixed sample of the test records, so that the curve costs little beside the training."""
        params, rounds = self._params, self._params.federation.rounds
        limit = _RECORDS_ON_A_BACKBONE if params.model.backbone else _RECORDS

        def observe(finished: Round) -> None:
            if (rounds - finished.index - 1) % ceil(rounds / _POINTS) or not self._server.count(Part.TEST):
                return
            sample, weights = self._server.drawn(task, Part.TEST, limit, params.seed), finished.end
            if len(sample.subjects.unique()) < max(params.audit.min_subjects, 2):
                return
            if task.has_buffers:
                weights = task.measured_buffers(weights, batches(sample, LocalTrainingConfig(params.seed, 0), 0))
            found = task.assess_losses(weights, sample, sample if task.needs_gallery else None)
            values = {
                "loss": found.losses,
                **{name: found.metrics[name] for name in {task.utility_metric} & {*found.metrics}},
            }
            point = {name: one.double().mean().item() for name, one in values.items()}
            self.points += [{"round": finished.index + 1, **point}] * all(map(isfinite, point.values()))

        return observe
