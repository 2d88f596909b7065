"""A training hook maintains one part of the state store, for the methods that declare it."""

from typing import ClassVar

from ..core.model import Model
from ..core.state_store import StateStore
from ..core.task import Refit
from .fedavg import Round
from .federation import Federation


class TrainingHook:
    name: ClassVar[str]
    """The first part of its entries' names. Methods that need the same thing share one hook."""
    holds: ClassVar[str]
    """What the hook stores, in a few plain words."""
    keeps_influence: ClassVar[bool] = True
    """Whether erased records still shape what it stores, until the next retraining from scratch."""
    sees_unnoised: ClassVar[bool] = False
    """Whether certified training shows it the rounds, which carry no noise. Only if its methods add that noise."""

    @property
    def watches_rounds(self) -> bool:
        return type(self).on_round is not TrainingHook.on_round

    def on_round(self, state_store: StateStore, finished: Round) -> None:
        """Called after each round of training from scratch."""

    def after_training(self, state_store: StateStore, federation: Federation, model: Model) -> None:
        """Called once training from scratch has ended."""

    def after_erasure(self, state_store: StateStore, federation: Federation, model: Model) -> None:
        """Delete or recompute what was stored about `federation.forget_clients()`. Not called after a retraining."""
        raise NotImplementedError

    def after_refit(self, state_store: StateStore, federation: Federation, refit: Refit) -> None:
        """Called when an inexact erasure has refitted the preprocessing. Stored weights go through `refit.carry`."""
