"""Retraining from scratch: the reference that every other method is measured against."""

from ...domain.goals import Goal
from ...domain.guarantees import Guarantee, GuaranteeKind
from ...domain.params.setting import Section
from ..federation.resume import Resumption
from ..training import train
from .method import ALL_TASKS, Erasure, Method, Outcome


class Retrain(Method[Section]):
    name = "retrain"
    summary = "Train again from scratch on the retained records. The reference."
    guarantee = GuaranteeKind.EXACT
    tasks = ALL_TASKS
    goals = tuple(Goal)

    def run(self, erasure: Erasure) -> Outcome:
        resumption = erasure.resumption or Resumption()
        model = train(erasure.federation, erasure.params, erasure.state_store, erasure.hooks, resumption=resumption)
        statement = "Preprocessing and weights were fitted from scratch on the retained records alone."
        if erasure.params.certification.enabled:
            statement += " As in all certified training the noise is fresh, so another run would give other numbers."
        guarantee = Guarantee(self.guarantee, statement, {"records": erasure.federation.count()})
        return Outcome(model, guarantee, from_scratch=True, warnings=resumption.warnings)
