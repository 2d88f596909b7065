"""Projected gradient ascent (Halimi et al. 2022): ascend within a ball about a reference model, then repair.

The reference is the last round's average without the forget clients. The radius is a fraction of how far training
moved, since the authors' (from random initial weights) means little for adapters. Their code stops at a distance that
is specific to one network, so the stopping rule here is that of `gradascent`.
"""

from dataclasses import dataclass, replace

from torch import Tensor

from ....domain.goals import Goal
from ....domain.params import Params
from ....domain.params.setting import setting
from ....domain.task_kinds import Trait, tasks_with
from ...federation.codec import sendable
from ...federation.fedavg import average, fedavg
from ...federation.hooks import TrainingHook
from ..history import History
from ..method import Erasure, Method, Outcome
from .forget_steps import unlearn_on_forget_clients
from .gradascent import AscentConfig
from .requirements import rounds_errors


@dataclass(frozen=True)
class PgaConfig(AscentConfig):
    momentum: float = setting(0.9, "Of the ascent.", ge=0, lt=1)
    radius: float = setting(
        0.6, "Of the ball, as a fraction of the distance from the initial to the trained weights.", ge=0
    )
    rounds: int = setting(6, "FedAvg rounds on the retained records, after the ascent.", ge=0)


@sendable
@dataclass(frozen=True)
class Ball:
    centre: Tensor
    radius: float

    def __call__(self, weights: Tensor) -> Tensor:
        """The nearest point inside."""
        distance = (weights - self.centre).norm().item()
        return weights if distance <= self.radius else self.centre.lerp(weights, self.radius / distance)


class Pga(Method[PgaConfig]):
    name = "pga"
    summary = "Halimi et al.: gradient ascent within a ball about the other clients' average, then repair rounds."
    config_type = PgaConfig
    tasks = tasks_with(without=Trait.SPEECH)
    contacts = "the forget clients, then the remaining clients"
    goals = tuple(Goal)

    def errors(self, params: Params) -> list[str]:
        return rounds_errors(params)

    def hooks(self, params: Params) -> list[TrainingHook]:
        return [History()]

    def run(self, erasure: Erasure) -> Outcome:
        config, model = self.config, erasure.model
        travelled = (model.weights - History().initial_weights(erasure.state_store)).norm().item()
        ball = Ball(reference_weights(erasure), config.radius * travelled)
        steps = replace(config.steps(erasure.schedule), momentum=config.momentum, restrain=ball)
        done = f"The records' loss was raised within a bounded distance, and {config.rounds} rounds of repair followed."
        ascended = unlearn_on_forget_clients(erasure, model.with_weights(ball.centre), steps, done)
        return replace(ascended, model=fedavg(erasure.federation, ascended.model, erasure.schedule, config.rounds))


def reference_weights(erasure: Erasure) -> Tensor:
    """The model with its last round averaged again, without the forget clients. Itself, if that round is not stored."""
    history, state_store, model = History(), erasure.state_store, erasure.model
    last, forget_clients = model.rounds - 1, erasure.federation.forget_clients()
    took_part = [name for name in erasure.federation.counts if last in history.rounds(state_store, name)]
    if not set(took_part) & set(forget_clients):
        return model.weights
    weights = model.weights - average(history.update(state_store, name, last) for name in took_part)
    if others := [name for name in took_part if name not in forget_clients]:
        weights += average(history.update(state_store, name, last) for name in others)
    return model.lock.project(weights) if model.lock else weights
