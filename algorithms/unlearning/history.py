"""The updates that FedAvg transmitted, kept on disk and read one at a time."""

from collections.abc import Iterator

from torch import Tensor

from ..archive import Archive, client_key
from ..federation.fedavg import Round, Update, average
from ..federation.federation import Federation
from ..keeper import Keeper
from ..models.model import Model


class History(Keeper):
    """Checkpoints are replayed, never stored: two in a row, less the others' updates, would give a deleted one back."""

    name = "history"
    holds = "each client's update in every round of training"

    def on_round(self, archive: Archive, finished: Round) -> None:
        if finished.index == 0:
            archive.put(self._initial, {"weights": finished.start})
        for client, update in finished.updates.items():
            archive.put(self._entry(client, finished.index), {"update": update.vector}, records=update.records)

    def after_training(self, archive: Archive, federation: Federation, model: Model) -> None:
        if not archive.has(self._initial):
            archive.put(self._initial, {"weights": model.weights})

    def after_erasure(self, archive: Archive, federation: Federation, model: Model) -> None:
        """An update mixes all of a client's records, so a holder loses its whole history even if it stays."""
        for client in federation.holders():
            archive.remove(self._folder(client))

    def initial_weights(self, archive: Archive) -> Tensor:
        return archive.get(self._initial).tensors["weights"]

    def rounds(self, archive: Archive, client: str) -> list[int]:
        """Those with an update stored, from 0. Empty for a client that was never sampled or has had an erasure."""
        return sorted(map(_round_of, archive.names(self._folder(client))))

    def update(self, archive: Archive, client: str, round_index: int) -> Update:
        return _read(archive, self._entry(client, round_index))

    def checkpoints(self, archive: Archive) -> Iterator[tuple[int, Tensor]]:
        """(t, the weights after t rounds), from t = 0. After an erasure, where the remaining updates lead."""
        by_round: dict[int, list[str]] = {}
        for name in archive.names(f"{self.name}/updates"):
            by_round.setdefault(_round_of(name), []).append(name)
        weights = self.initial_weights(archive)
        yield 0, weights
        for index in sorted(by_round):
            weights = weights + average(_read(archive, name) for name in by_round[index])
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


def _read(archive: Archive, name: str) -> Update:
    entry = archive.get(name)
    return Update(entry.tensors["update"], entry.about["records"])
