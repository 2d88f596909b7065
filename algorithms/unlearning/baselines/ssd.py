"""Selective synaptic dampening (Foster et al. 2024): shrink the weights that matter far more to the forgotten records
than to the training set. Nothing is trained.

A weight's importance is the mean square of its batches' mean gradients. The whole training set is not at hand, so its
batches are imitated: retained records, with forgotten ones in the fraction that they had in training.
"""

from dataclasses import dataclass

import torch
from torch import Tensor

from ....domain.goals import Goal
from ....domain.params import Params
from ....domain.params.setting import setting
from ....domain.sites import OperationKind
from ....domain.task_kinds import Trait
from ...core.streams import first_drawn
from ...core.task import LearningTask
from ...federation.fedavg import Update, average, update_fits
from ...federation.operations import operation
from ...federation.scope import Part
from ...federation.site import Site
from ..method import ALL_TASKS, Erasure, Method, Outcome
from ..stepwise.config import TargetConfig
from ..stepwise.loop import batching_of
from ..stepwise.method import forget_client_errors, outcome_with
from ..stepwise.retained_set import Retained, RetainedSet, retained_errors
from ..stepwise.steps import Batching, Step
from ..stepwise.target import target_of


@dataclass(frozen=True)
class SsdConfig(TargetConfig):
    selection: float = setting(10.0, "α: how many times more a weight must matter to the forgotten records.", gt=0)
    dampening: float = setting(
        1.0, "λ: such a weight is scaled by λ times the inverse ratio, if that is under 1.", ge=0
    )


def dampened(weights: Tensor, forget: Tensor, whole: Tensor, config: SsdConfig) -> Tensor:
    """The weights, shrunk where they matter far more to the forgotten records than to the whole training set."""
    factors = (config.dampening * whole / forget).clamp(max=1)
    return torch.where(forget > config.selection * whole, weights * factors, weights)


class Ssd(Method[SsdConfig]):
    name = "ssd"
    summary = "Shrink the weights that matter far more to the forgotten records than to the rest. No training."
    config_type = SsdConfig
    tasks = ALL_TASKS
    goals = tuple(Goal)
    contacts = "the forget clients"

    def errors(self, params: Params) -> list[str]:
        if not params.has(Trait.HEAD) and params.imports_model:
            return ["it shrinks trained weights, and with federation.rounds=0 the adapters are still 0. Use orthograd."]
        return []

    def request_errors(self, erasure: Erasure) -> list[str]:
        return forget_client_errors(erasure) + retained_errors(erasure)

    def run(self, erasure: Erasure) -> Outcome:
        federation, model, retained = erasure.federation, erasure.model, RetainedSet.of(erasure)
        forget_clients, forgotten = federation.forget_clients(), federation.count(Part.FORGET)
        replies = federation.run(
            _importances,
            forget_clients,
            each={forget_client: {"retained": retained.for_client(forget_client)} for forget_client in forget_clients},
            task=model.task,
            weights=model.weights,
            batching=batching_of(erasure, self.config),
            fraction=forgotten / (forgotten + max(federation.count(), len(retained))),
        )
        forget, whole = (average(updates) for updates in zip(*replies.values(), strict=True))
        weights = dampened(model.weights, forget, whole, self.config)
        details, warnings = {"dampened": int((weights != model.weights).sum()), **retained.details}, []
        weights = model.lock.project(weights) if model.lock else weights
        # It has no stop to choose, so to match retraining it leaves all the records to the audit.
        target = target_of(erasure, self.config) if erasure.goal is Goal.SUPPRESS else None
        if target and (measured := target.measure(weights)) is not None:
            details |= target.details(measured)
            warnings += [] if target.is_met(measured) else [f"{target.shortfall(measured)} Lower selection."]
        return outcome_with(
            erasure, weights, "Weights that mattered most to the records were shrunk.", details, warnings
        )


@operation(OperationKind.UPDATES, lambda updates, asked: all(update_fits(update, asked) for update in updates))
def _importances(
    site: Site, task: LearningTask, weights: Tensor, batching: Batching, retained: Retained, fraction: float
) -> tuple[Update, Update]:
    """Each weight's importance to the forgotten records, and to the training set."""
    forgotten, kept, size = site.records(task, Part.FORGET), retained.at(site, task), batching.forget_size
    forget, whole = torch.zeros_like(weights), torch.zeros_like(weights)

    batches = first_drawn(forgotten.streams, None, batching.seed).split(size)
    for index, seed in zip(batches, batching.seeds(range(len(batches))), strict=True):
        rivals = kept.take(first_drawn(kept.streams, size, seed))
        forget += Step(task, forgotten.take(index), rivals, seed).forget_gradient(weights).square() / len(batches)

    mixed_in = min(round(size * fraction), size - 1)
    batches = first_drawn(kept.streams, None, batching.seed).split(size - mixed_in)
    for index, seed in zip(batches, batching.seeds(range(len(batches))), strict=True):
        count = round(len(index) * mixed_in / (size - mixed_in))
        step = Step(task, forgotten.take(first_drawn(forgotten.streams, count, seed)), kept.take(index), seed)
        gradient = step.retain_gradient(weights)
        if count:
            gradient = gradient.lerp(step.forget_gradient(weights), len(step.forget) / (len(step.forget) + len(index)))
        whole += gradient.square() / len(batches)
    return Update(forget, len(forgotten)), Update(whole, len(forgotten))
