"""Stochastic gradient ascent (SGA; Wu et al. 2022): w ← w + η∇L on the forgotten records.

Wu runs it on the server's data, for classes. Here the forget clients run it, for any request. The loss has no upper
bound, so the gradient is clipped, and the ascent can stop once the records' loss has reached that of held-out ones.
"""

from dataclasses import dataclass

from torch import Tensor

from ....domain.goals import Goal
from ....domain.params.setting import Section, setting
from ...core.task import LearningTask, Records
from ...federation.codec import sendable
from ...federation.local_sgd import LocalTrainingConfig
from ..method import ALL_TASKS, Erasure, Method, Outcome
from .forget_steps import Steps, scaled, unlearn_on_forget_clients


@dataclass(frozen=True)
class AscentConfig(Section):
    epochs: int = setting(10, "Most passes over the forgotten records.", ge=1)
    step_scale: float = setting(0.25, "Step size, as a multiple of training's.", gt=0)
    clip: float | None = setting(5.0, "Longest gradient. null: no clipping.", gt=0)
    early_stop: bool = setting(
        True, "Stop when the forgotten records' loss reaches the held-out ones'. The audit then has half the records."
    )

    def steps(self, training: LocalTrainingConfig) -> Steps:
        schedule = scaled(training, self.step_scale, self.epochs)
        return Steps(schedule, negated_losses, clip=self.clip, early_stop=self.early_stop)


class GradAscent(Method[AscentConfig]):
    name = "gradascent"
    summary = "SGA: gradient ascent on the forgotten records."
    config_type = AscentConfig
    tasks = ALL_TASKS
    contacts = "the forget clients"
    goals = tuple(Goal)

    def run(self, erasure: Erasure) -> Outcome:
        steps = self.config.steps(erasure.schedule)
        return unlearn_on_forget_clients(
            erasure, erasure.model, steps, "The records' loss was raised by gradient ascent."
        )


@sendable
def negated_losses(task: LearningTask, weights: Tensor, batch: Records, seed: int) -> Tensor:
    return -task.losses(weights, batch, seed)
