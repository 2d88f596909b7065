"""Exact removal from a ridge head: solve again from the statistics of the retained records."""

from collections.abc import Mapping
from typing import Any

from torch import Tensor

from ...domain.errors import CheckFailed
from ...domain.goals import Goal
from ...domain.guarantees import Guarantee, GuaranteeKind
from ...domain.params import Params
from ...domain.params.setting import Section
from ..core.task import LearningTask
from ..federation.fedavg import Update, average
from ..federation.hooks import TrainingHook
from ..federation.local_sgd import full_gradient
from ..federation.site import Site
from ..models.classify.task import Classify
from ..models.closed_form import Statistics, is_closed_form, solve_from_statistics
from .method import Erasure, Method, Outcome

TOLERANCE = 1e-6


class Exact(Method[Section]):
    name = "exact"
    summary = "Solve a ridge head again from per-client statistics, preprocessing included."
    guarantee = GuaranteeKind.EXACT
    tasks = ("classify",)
    contacts = "no client for a client request; otherwise the forget clients"
    goals = tuple(Goal)

    def errors(self, params: Params) -> list[str]:
        return (
            [] if is_closed_form(params) else ["it needs model.head=ridge, model.solver=auto and no model.clip_norm."]
        )

    def hooks(self, params: Params) -> list[TrainingHook]:
        return [Statistics()]

    def run(self, erasure: Erasure) -> Outcome:
        model = solve_from_statistics(erasure.federation, erasure.params, erasure.state_store)
        statement = "Preprocessing and weights were solved from statistics of the retained records alone."
        return Outcome(model, Guarantee(self.guarantee, statement, {"records": erasure.federation.count()}), True)

    def verify(self, erasure: Erasure, outcome: Outcome) -> Mapping[str, Any]:
        """Check against the rows, with no stored statistic. The loss is μ-strongly convex: ‖w − w*‖ ≤ ‖∇L(w)‖/μ."""
        federation, solved = erasure.federation, outcome.model
        fresh = Classify.fit(erasure.params, federation)
        assert isinstance(solved.task, Classify)
        distance = float("inf")
        if fresh.preprocessor.close_to(solved.task.preprocessor):
            gradients = federation.run(_gradient, task=solved.task, weights=solved.weights)
            distance = average(gradients.values()).norm().item() / fresh.ridge
        if not distance <= TOLERANCE:
            raise CheckFailed(
                f"The exact solution failed its check against the clients' rows (distance up to {distance:.1e}, "
                f"allowed {TOLERANCE:.0e}): the stored statistics do not fit them. Use `--method retrain`."
            )
        return {"distance_to_fresh_weights_at_most": distance, "tolerance": TOLERANCE}


def _gradient(site: Site, task: LearningTask, weights: Tensor) -> Update:
    parts = [Update(full_gradient(task, weights, records), len(records)) for records in site.in_turn(task)]
    return Update(average(parts), sum(part.records for part in parts))
