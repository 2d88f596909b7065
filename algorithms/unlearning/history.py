"""The updates that FedAvg transmitted, kept on disk and read one at a time."""

from collections.abc import Iterator

from torch import Tensor

from ...domain.aliases import arguments_released_as
from ..core.model import Model
from ..core.state_store import StateStore, client_key
from ..core.task import Refit
from ..federation.fedavg import Round, Update, average
from ..federation.federation import Federation
from ..federation.hooks import TrainingHook


@arguments_released_as(archive="state_store")
class History(TrainingHook):
    """The hook that stores each client's update in each round.

    Checkpoints are replayed, never stored: two in a row, less the others' updates, would give a deleted one back.
    """

    name = "history"
    holds = "each client's update in every round of training"

    def on_round(self, state_store: StateStore, finished: Round) -> None:
        if finished.index == 0:
            state_store.put(self._initial, {"weights": finished.start})
        for client, update in finished.updates.items():
            state_store.put(self._entry(client, finished.index), {"update": update.vector}, records=update.records)

    def after_training(self, state_store: StateStore, federation: Federation, model: Model) -> None:
        if not state_store.has(self._initial):
            state_store.put(self._initial, {"weights": model.weights})

    def after_erasure(self, state_store: StateStore, federation: Federation, model: Model) -> None:
        """Delete each forget client's whole history, even if it stays, since an update mixes all of its records."""
        for client in federation.forget_clients():
            state_store.remove(self._folder(client))

    def after_refit(self, state_store: StateStore, federation: Federation, refit: Refit) -> None:
        for name in state_store.names(self.name):
            entry = state_store.get(name)
            state_store.put(name, {key: refit.carry(vector) for key, vector in entry.tensors.items()}, **entry.about)

    def initial_weights(self, state_store: StateStore) -> Tensor:
        return state_store.get(self._initial).tensors["weights"]

    def rounds(self, state_store: StateStore, client: str) -> list[int]:
        """The rounds with a stored update, from 0. None for a client that was never sampled or has had an erasure."""
        return sorted(map(_round_of, state_store.names(self._folder(client))))

    def update(self, state_store: StateStore, client: str, round_index: int) -> Update:
        return _read(state_store, self._entry(client, round_index))

    def checkpoints(self, state_store: StateStore) -> Iterator[tuple[int, Tensor]]:
        """(t, the weights after t rounds), from t = 0. After an erasure, where the remaining updates lead."""
        by_round: dict[int, list[str]] = {}
        for name in state_store.names(f"{self.name}/updates"):
            by_round.setdefault(_round_of(name), []).append(name)
        weights = self.initial_weights(state_store)
        yield 0, weights
        for index in sorted(by_round):
            weights = weights + average(_read(state_store, name) for name in by_round[index])
            yield index + 1, weights

    @property
    def _initial(self) -> str:
        return f"{self.name}/initial"

    def _folder(self, client: str) -> str:
        return f"{self.name}/updates/{client_key(client)}"

    def _entry(self, client: str, round_index: int) -> str:
        return f"{self._folder(client)}/{round_index:06d}"


def _round_of(name: str) -> int:
    return int(name.rpartition("/")[2])


def _read(state_store: StateStore, name: str) -> Update:
    entry = state_store.get(name)
    return Update(entry.tensors["update"], entry.about["records"])
