"""FedEraser (Liu et al. 2021): retrain from the initial weights, with fresh directions at the stored lengths.

This follows the paper: each client's whole update is rescaled to its own stored length. The authors' code rescales the
mean, tensor by tensor, to a length that depends on the departing client's update. The paper removes whole clients. A
client that keeps some records has no usable history, so it trains in full on them.
"""

from dataclasses import dataclass, replace
from math import ceil

from torch import Tensor

from ....domain.goals import Goal
from ....domain.params import Params
from ....domain.params.setting import Section, setting
from ....domain.progress import progress
from ....domain.task_kinds import Trait, tasks_with
from ...core.model import Model
from ...federation.fedavg import Update, average, collect_updates, sample_clients
from ...federation.hooks import TrainingHook
from ..history import History
from ..method import Erasure, Method, Outcome, empirical
from .requirements import rounds_errors


@dataclass(frozen=True)
class FedEraserConfig(Section):
    interval: int = setting(2, "Δt: one training round in this many is replayed.", ge=1)
    epoch_share: float = setting(0.5, "r: the fraction of training's local epochs that finds a direction.", gt=0, le=1)


class FedEraser(Method[FedEraserConfig]):
    name = "federaser"
    summary = "Liu et al.: replay training from the start, with short local runs scaled to the stored updates."
    tasks = tasks_with(without=Trait.SPEECH)
    config_type = FedEraserConfig
    goals = tuple(Goal)
    replays_training = True

    def errors(self, params: Params) -> list[str]:
        return rounds_errors(params)

    def hooks(self, params: Params) -> list[TrainingHook]:
        return [History()]

    def run(self, erasure: Erasure) -> Outcome:
        history, state_store, lock = History(), erasure.state_store, erasure.model.lock
        clients, forget_clients = erasure.federation.clients(), erasure.federation.forget_clients()
        stored = {name: set(history.rounds(state_store, name)) for name in clients if name not in forget_clients}
        replayed = range(0, erasure.params.federation.rounds, self.config.interval)
        weights = history.initial_weights(state_store)
        weights = lock.project(weights) if lock else weights
        for index in replayed:
            progress.debug("Round %d of %d", index + 1, replayed.stop)
            usable = [name for name, rounds in stored.items() if index in rounds]
            weights = weights + self._round(erasure, replace(erasure.model, weights=weights, rounds=index), usable)
            weights = lock.project(weights) if lock else weights
        done = f"{len(replayed)} rounds were replayed without the records, at step lengths that they had influenced."
        # One round on, so that no later method takes the last stored round for the one that made these weights.
        rounds = max(erasure.model.rounds, replayed.stop) + 1
        return Outcome(replace(erasure.model, weights=weights, rounds=rounds), empirical(done))

    def _round(self, erasure: Erasure, model: Model, usable: list[str]) -> Tensor:
        """`usable` are the clients with a stored update for the round that no forgotten record went into."""
        federation, schedule = erasure.federation, erasure.schedule
        sampled = sample_clients(federation, schedule, model.rounds)
        updates = collect_updates(federation, model, schedule, [name for name in sampled if name not in usable])
        short = replace(schedule, local_epochs=ceil(round(self.config.epoch_share * schedule.local_epochs, 9)) or 1)
        # The first round's updates were made at the initial weights, so they stand as they are.
        directions = collect_updates(federation, model, short, usable) if model.rounds else {}
        for name in usable:
            old = History().update(erasure.state_store, name, model.rounds)
            updates[name] = calibrated(directions[name], old) if model.rounds else old
        return average(updates[name] for name in federation.clients() if name in updates)


def calibrated(fresh: Update, stored: Update) -> Update:
    """The fresh update's direction, at the stored one's length."""
    length = fresh.vector.norm()
    return replace(fresh, vector=fresh.vector * (stored.vector.norm() / length)) if length else fresh
