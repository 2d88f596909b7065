"""Retraining from scratch, cut short at the rounds that other methods spend on repair.

No erased record goes in. Still it is not `exact`: that names the model which the configured training gives, and lets
a result through the gate unmeasured. This one may be badly under-trained, so the audit must look at it.
"""

from dataclasses import dataclass, replace

from ....domain.goals import Goal
from ....domain.guarantees import Guarantee
from ....domain.params import Params
from ....domain.params.setting import Section, setting
from ...training import train
from ..history import History
from ..method import ALL_TASKS, Erasure, Method, Outcome
from .requirements import rounds_errors


@dataclass(frozen=True)
class ShortRetrainConfig(Section):
    rounds: int = setting(6, "FedAvg rounds, at most those of training.", ge=1)
    step_scale: float = setting(1.0, "Step size, as a multiple of training's.", gt=0)


class ShortRetrain(Method[ShortRetrainConfig]):
    name = "shortretrain"
    summary = "Train again from scratch on the retained records, for a few rounds only."
    config_type = ShortRetrainConfig
    tasks = ALL_TASKS
    goals = tuple(Goal)

    def errors(self, params: Params) -> list[str]:
        if params.certification.enabled:
            return ["certified training plans its noise for the full run. Use retrain, or set certification.mode=none."]
        return rounds_errors(params)

    def run(self, erasure: Erasure) -> Outcome:
        trained = erasure.params.federation
        rounds, rate = min(self.config.rounds, trained.rounds), erasure.schedule.optimizer_rate * self.config.step_scale
        short = replace(erasure.params, federation=replace(trained, rounds=rounds, learning_rate=rate))
        # History describes whatever run it watched. Any other hook may assume the full one.
        kept = [hook for hook in erasure.hooks if isinstance(hook, History)]
        model = train(erasure.federation, short, erasure.state_store, kept)
        statement = (
            f"Preprocessing and weights were fitted from scratch on the retained records alone, for {rounds} of "
            f"training's {trained.rounds} rounds. No erased record went in, but retraining gives another model."
        )
        evidence = {"records": erasure.federation.count(), "rounds": rounds, "learning_rate": rate}
        warnings = [
            f"The short run did not store {hook.holds}. Methods that need that are refused until a full training."
            for hook in erasure.hooks
            if hook not in kept
        ]
        return Outcome(
            model, Guarantee(self.guarantee, statement, evidence), from_scratch=True, warnings=tuple(warnings)
        )
