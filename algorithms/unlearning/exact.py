"""Exact removal from a closed-form model: solve again from the statistics of the retained records."""

from collections.abc import Mapping
from typing import Any

from ...domain.goals import Goal
from ...domain.guarantees import Guarantee, GuaranteeKind
from ...domain.params import Params
from ...domain.params.setting import Section
from ...domain.task_kinds import Trait, tasks_with
from ..federation.hooks import TrainingHook
from ..models.closed_form import Statistics, is_closed_form, solver_for
from .method import Erasure, Method, Outcome


class Exact(Method[Section]):
    name = "exact"
    summary = "Solve a closed-form model again from stored statistics, preprocessing included."
    guarantee = GuaranteeKind.EXACT
    tasks = tasks_with(Trait.HEAD) + tasks_with(Trait.PAIRS)
    contacts = "the forget clients; all, if what the model chose from data has changed"
    goals = tuple(Goal)

    def errors(self, params: Params) -> list[str]:
        if is_closed_form(params):
            return []
        if params.has(Trait.PAIRS):
            return ["it needs model.head=cca."]
        return ["it needs model.head=ridge or kernel, model.solver=auto and no model.clip_norm."]

    def hooks(self, params: Params) -> list[TrainingHook]:
        return [Statistics(params)]

    def run(self, erasure: Erasure) -> Outcome:
        model = solver_for(erasure.params).solve(erasure.federation, erasure.state_store)
        statement = "Preprocessing and weights were solved from statistics of the retained records alone."
        return Outcome(model, Guarantee(self.guarantee, statement, {"records": erasure.federation.count()}), True)

    def verify(self, erasure: Erasure, outcome: Outcome) -> Mapping[str, Any]:
        federation = erasure.federation
        return solver_for(erasure.params).check(
            federation, erasure.state_store, outcome.model, federation.forget_clients()
        )
