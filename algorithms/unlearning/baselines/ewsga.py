"""EWC-SGA (Wu et al. 2022): minimise −L(forgotten) + (λ/2)·Σ Fᵢ(wᵢ − w_T,ᵢ)², F being the diagonal Fisher matrix.

The penalty's step is implicit, so it is stable at any λ, where an explicit one needs ηλ·max F < 2.
"""

from dataclasses import dataclass, replace
from typing import Literal

import torch
from torch import Tensor

from ....domain.goals import Goal
from ....domain.keyed import keyed_int
from ....domain.params.setting import setting
from ....domain.sites import OperationKind
from ....domain.task_kinds import Trait, tasks_with
from ...core.streams import first_drawn
from ...core.task import LearningTask, Records
from ...federation.codec import sendable
from ...federation.fedavg import Update, average, update_fits
from ...federation.operations import operation
from ...federation.scope import Part
from ...federation.site import Site
from ..method import Erasure, Method, Outcome
from .forget_steps import unlearn_on_forget_clients
from .gradascent import AscentConfig


@dataclass(frozen=True)
class EwsgaConfig(AscentConfig):
    penalty: float = setting(1000.0, "λ: how firmly the weights that matter to other records are held.", ge=0)
    fisher_on: Literal["retained", "forgotten"] = setting(
        "retained", "Whose records say which weights matter. forgotten needs no client but the forget clients."
    )


@sendable
@dataclass(frozen=True)
class Anchor:
    """The proximal map of the penalty."""

    centre: Tensor
    stiffness: Tensor
    """ηλF."""

    def __call__(self, weights: Tensor) -> Tensor:
        return self.centre + (weights - self.centre) / (1 + self.stiffness)


class Ewsga(Method[EwsgaConfig]):
    name = "ewsga"
    summary = "Gradient ascent, with the weights that matter to the retained records held in place (EWC)."
    config_type = EwsgaConfig
    tasks = tasks_with(without=Trait.SPEECH)
    contacts = "the forget clients, and the remaining clients once"
    goals = tuple(Goal)

    def run(self, erasure: Erasure) -> Outcome:
        model, federation, schedule = erasure.model, erasure.federation, erasure.schedule
        part = Part.RETAINED if self.config.fisher_on == "retained" else Part.FORGET
        sample = {"part": part, "size": schedule.batch_size, "seed": keyed_int(schedule.seed, "fisher", model.rounds)}
        fishers = federation.run(_fisher, federation.clients(part), task=model.task, weights=model.weights, **sample)
        steps = self.config.steps(schedule)
        anchor = Anchor(model.weights, steps.schedule.learning_rate * self.config.penalty * average(fishers.values()))
        done = "The records' loss was raised by gradient ascent, with important weights held in place."
        return unlearn_on_forget_clients(erasure, model, replace(steps, restrain=anchor), done)


@torch.enable_grad()
def fisher_diagonal(task: LearningTask, weights: Tensor, batch: Records, seed: int = 0) -> Tensor:
    """The mean of each record's squared gradient."""
    leaf, total = weights.detach().requires_grad_(), torch.zeros_like(weights)
    # A contrastive loss needs the whole batch. Any other is cheaper one record at a time.
    groups = [batch] if task.needs_gallery else map(batch.take, torch.arange(len(batch)).split(1))
    for group in groups:
        for loss in task.losses(leaf, group, seed):
            total += torch.autograd.grad(loss, leaf, retain_graph=True)[0].square()
    return total / len(batch)


@operation(OperationKind.UPDATES, update_fits)
def _fisher(site: Site, task: LearningTask, weights: Tensor, part: Part, size: int, seed: int) -> Update:
    records = site.records(task, part)
    sample = records.take(first_drawn(records.streams, size, seed))
    return Update(fisher_diagonal(task, weights, sample, seed), len(records))
