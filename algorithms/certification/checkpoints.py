"""The weights before noise that r2d rewinds to."""

from math import ceil

from torch import Tensor

from ..core.model import Model
from ..core.state_store import StateStore
from ..federation.fedavg import Round
from ..federation.federation import Federation
from ..federation.hooks import TrainingHook
from .accountant import PrivacyAccountant

MOST_CHECKPOINTS = 100


def round_choices(route: str, rounds: int) -> list[int]:
    """The numbers of rounds that an erasure can run. r2d needs a checkpoint for each, and those are evenly spaced."""
    return [*range(0, rounds, ceil(rounds / MOST_CHECKPOINTS) if route == "r2d" else 1), rounds]


class Checkpoints(TrainingHook):
    name = "checkpoints"
    holds = "weights from earlier rounds of training, without noise"
    sees_unnoised = True

    def __init__(self, rounds: int) -> None:
        self.rounds = rounds

    def on_round(self, state_store: StateStore, finished: Round) -> None:
        if finished.index == 0:
            state_store.put(self._entry(self.rounds), {"weights": finished.start})
        if (rewind := self.rounds - finished.index - 1) in round_choices("r2d", self.rounds):
            state_store.put(self._entry(rewind), {"weights": finished.end})

    def after_erasure(self, state_store: StateStore, federation: Federation, model: Model) -> None:
        """After a method without a proof none can be used again, so only the initial weights stay."""
        accountant = PrivacyAccountant.load(state_store)
        if accountant is None or accountant.model_digest != model.digest:
            self.discard_later_than(state_store, self.rounds)

    def rewinds(self, state_store: StateStore) -> list[int]:
        return sorted(int(name.rpartition("/")[2]) for name in state_store.names(self.name))

    def weights(self, state_store: StateStore, rewind: int) -> Tensor:
        return state_store.get(self._entry(rewind)).tensors["weights"]

    def discard_later_than(self, state_store: StateStore, rewind: int) -> None:
        for shorter in self.rewinds(state_store):
            if shorter < rewind:
                state_store.remove(self._entry(shorter))

    def _entry(self, rewind: int) -> str:
        return f"{self.name}/{rewind}"
