"""Rewind-to-Delete (arXiv 2409.09778): go back to a checkpoint, train on from it without the records, and add noise.

The bounds are not the paper's: docs/methods/proofs.md proves those used here.
"""

from dataclasses import dataclass

from torch import Tensor

from ...domain.params import Params
from ...domain.params.setting import Section, setting
from ..certification.accountant import PrivacyAccountant
from ..certification.checkpoints import Checkpoints
from ..federation.hooks import TrainingHook
from .method import Erasure, Outcome
from .replay import Replaying, Rounds


@dataclass(frozen=True)
class R2DConfig(Section):
    rewind: Rounds = setting("auto", "Rounds to go back. auto: the fewest that certification.sigma covers.")


class R2D(Replaying[R2DConfig]):
    name = "r2d"
    summary = "Rewind to a checkpoint, replay the last rounds without the records, and add noise."
    config_type = R2DConfig

    @property
    def wanted(self) -> tuple[str, Rounds]:
        return "methods.r2d.rewind", self.config.rewind

    def hooks(self, params: Params) -> list[TrainingHook]:
        return [*super().hooks(params), _checkpoints(params)]

    def choices(self, erasure: Erasure) -> list[int]:
        return _checkpoints(erasure.params).rewinds(erasure.state_store)

    def starting_weights(self, erasure: Erasure, accountant: PrivacyAccountant, rounds: int) -> Tensor:
        return _checkpoints(erasure.params).weights(erasure.state_store, rounds)

    def describe(self, rounds: int, trained: int) -> str:
        return f"The last {rounds} of {trained} rounds were run again without the records."

    def run(self, erasure: Erasure) -> Outcome:
        outcome = super().run(erasure)
        # The later checkpoints hold the most of the erased records, and the next erasure must go back as far.
        _checkpoints(erasure.params).discard_later_than(erasure.state_store, outcome.details["rounds"])
        return outcome


def _checkpoints(params: Params) -> Checkpoints:
    return Checkpoints(params.federation.rounds)
