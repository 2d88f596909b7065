"""An unlearning method from outside Rescind: shrink the weights, then train on without the records."""

from dataclasses import dataclass

from rescind.algorithms.federation.fedavg import fedavg
from rescind.algorithms.unlearning.method import Erasure, Method, Outcome, empirical
from rescind.domain.params import Params
from rescind.domain.params.setting import Section, setting


@dataclass(frozen=True)
class ShrinkConfig(Section):
    keep: float = setting(0.5, "The fraction of each weight that is kept.", ge=0, le=1)
    rounds: int = setting(5, "FedAvg rounds of repair.", ge=1)


class Shrink(Method[ShrinkConfig]):
    name = "shrink"
    summary = "Shrink the weights, then repair them on the retained records."
    config_type = ShrinkConfig
    tasks = ("classify",)

    def errors(self, params: Params) -> list[str]:
        if params.model.fine_tune == "last_block":
            return ["it would shrink the backbone's own weights. Set model.fine_tune=lora."]
        return []

    def run(self, erasure: Erasure) -> Outcome:
        keep, rounds = self.config.keep, self.config.rounds
        shrunk = erasure.model.with_weights(keep * erasure.model.weights)
        repaired = fedavg(erasure.federation, shrunk, erasure.schedule, rounds)
        return Outcome(repaired, empirical(f"The weights were scaled by {keep}, and repaired for {rounds} rounds."))
