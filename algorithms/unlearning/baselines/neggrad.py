"""NegGrad, w ← w + η·g_u, and NegGrad+ (Kurmanji et al. 2023), which descends β·L(retained) − (1 − β)·L(forgotten).

NegGrad is `gradascent`'s step under the stopping rules that OrthoGrad has, so that the two can be compared.
"""

from dataclasses import dataclass

from torch import Tensor

from ....domain.params.setting import setting
from ..method import Erasure
from ..stepwise.config import RetainingConfig, StepwiseConfig
from ..stepwise.loop import UnlearningLoop
from ..stepwise.method import Stepwise
from ..stepwise.optimiser import Memory
from ..stepwise.retained_set import RetainedSet, retained_errors
from ..stepwise.steps import GradientRule, Rule, Step


@dataclass(frozen=True)
class NegGradPlusConfig(RetainingConfig):
    beta: float = setting(0.8, "β: 0 is ascent alone, and 1 fine-tuning on the retained set.", ge=0, le=1)


@dataclass(frozen=True)
class NegGradRule(GradientRule):
    beta: float = 0.0

    def gradient(self, weights: Tensor, step: Step, memory: Memory) -> Tensor:
        ascent = -step.ascent(weights)
        return ascent.lerp(step.retain_gradient(weights), self.beta) if self.beta else ascent


class NegGrad(Stepwise[StepwiseConfig]):
    name = "neggrad"
    summary = "Gradient ascent on the forgotten records, until the goal's target. Needs no retained set."
    config_type = StepwiseConfig
    what_is_done = "The records' loss was raised by gradient ascent."

    def retained_set(self, erasure: Erasure) -> RetainedSet | None:
        """A retained set for use as negatives only, since a lone pair has no gradient."""
        return RetainedSet.of(erasure) if erasure.model.task.couples_records and not retained_errors(erasure) else None

    def rule(self, loop: UnlearningLoop) -> Rule:
        return NegGradRule()


class NegGradPlus(Stepwise[NegGradPlusConfig]):
    name = "neggrad+"
    summary = "Ascent on the forgotten records and descent on a retained set, in one loss."
    config_type = NegGradPlusConfig
    what_is_done = "The records' loss was raised while that of a retained set was lowered."

    def rule(self, loop: UnlearningLoop) -> Rule:
        return NegGradRule(self.config.beta)
