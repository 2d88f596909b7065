"""More FedAvg rounds on the retained records: the control, which shows what merely carrying on forgets."""

from dataclasses import dataclass, replace

from ...domain.goals import Goal
from ...domain.params.setting import Section, setting
from ..federation.fedavg import fedavg
from .method import ALL_TASKS, Erasure, Method, Outcome, empirical


@dataclass(frozen=True)
class FinetuneConfig(Section):
    rounds: int = setting(6, "FedAvg rounds on the retained records.", ge=0)
    learning_rate: float | None = setting(None, "SGD step size. null: that of training.", gt=0)


class Finetune(Method[FinetuneConfig]):
    name = "finetune"
    summary = "Carry on training without the removed records. The control."
    config_type = FinetuneConfig
    tasks = ALL_TASKS
    goals = tuple(Goal)

    def run(self, erasure: Erasure) -> Outcome:
        schedule = replace(erasure.schedule, learning_rate=self.config.learning_rate or erasure.schedule.learning_rate)
        model = fedavg(erasure.federation, erasure.model, schedule, self.config.rounds)
        return Outcome(model, empirical(f"Training went on for {self.config.rounds} rounds without the records."))
