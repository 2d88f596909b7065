"""The weights before noise that r2d rewinds to."""

from math import ceil

from torch import Tensor

from ..archive import Archive
from ..federation.fedavg import Round
from ..federation.federation import Federation
from ..keeper import Keeper
from ..models.model import Model
from .account import Account

MOST_CHECKPOINTS = 100


def round_choices(route: str, rounds: int) -> list[int]:
    """The numbers of rounds that an erasure can run. r2d needs a checkpoint for each, and those are evenly spaced."""
    return [*range(0, rounds, ceil(rounds / MOST_CHECKPOINTS) if route == "r2d" else 1), rounds]


class Checkpoints(Keeper):
    name = "checkpoints"
    holds = "weights from earlier rounds of training, without noise"
    sees_unnoised = True

    def __init__(self, rounds: int) -> None:
        self.rounds = rounds

    def on_round(self, archive: Archive, finished: Round) -> None:
        if finished.index == 0:
            archive.put(self._entry(self.rounds), {"weights": finished.start})
        if (rewind := self.rounds - finished.index - 1) in round_choices("r2d", self.rounds):
            archive.put(self._entry(rewind), {"weights": finished.end})

    def after_erasure(self, archive: Archive, federation: Federation, model: Model) -> None:
        """After a method without a proof none can be used again, so only the initial weights stay."""
        account = Account.load(archive)
        if account is None or account.model_digest != model.digest:
            self.discard_later_than(archive, self.rounds)

    def rewinds(self, archive: Archive) -> list[int]:
        return sorted(int(name.rpartition("/")[2]) for name in archive.names(self.name))

    def weights(self, archive: Archive, rewind: int) -> Tensor:
        return archive.get(self._entry(rewind)).tensors["weights"]

    def discard_later_than(self, archive: Archive, rewind: int) -> None:
        for shorter in self.rewinds(archive):
            if shorter < rewind:
                archive.remove(self._entry(shorter))

    def _entry(self, rewind: int) -> str:
        return f"{self.name}/{rewind}"
