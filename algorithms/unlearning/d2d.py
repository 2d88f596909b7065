"""Descent-to-Delete: train on from the last weights without the records, and add noise.

It needs no checkpoints, but is proved for strongly convex losses only (docs/methods/proofs.md).
"""

from dataclasses import dataclass

from torch import Tensor

from ...domain.params.setting import Section, setting
from ..certification.accountant import PrivacyAccountant
from ..certification.checkpoints import round_choices
from .method import Erasure
from .replay import Replaying, Rounds


@dataclass(frozen=True)
class D2DConfig(Section):
    rounds: Rounds = setting("auto", "Further rounds. auto: the fewest that certification.sigma covers.")


class D2D(Replaying[D2DConfig]):
    name = "d2d"
    summary = "Train on from the last weights without the records, and add noise."
    config_type = D2DConfig

    @property
    def wanted(self) -> tuple[str, Rounds]:
        return "methods.d2d.rounds", self.config.rounds

    def choices(self, erasure: Erasure) -> list[int]:
        return round_choices(self.name, erasure.params.federation.rounds)

    def starting_weights(self, erasure: Erasure, accountant: PrivacyAccountant, rounds: int) -> Tensor:
        assert accountant.unnoised is not None
        return accountant.unnoised

    def describe(self, rounds: int, trained: int) -> str:
        return f"Training, which took {trained} rounds, went on for {rounds} more without the records."
