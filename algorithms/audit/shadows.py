"""The models that an audit trains for itself. None is ever registered or served."""

from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path

import torch
from torch import Tensor

from ...domain.errors import RunFailed
from ...domain.keyed import keyed_int
from ...domain.params import Params
from ...domain.progress import progress
from ..core.model import Model
from ..core.state_store import StateStore
from ..evaluation.metrics import losses_on_test, signals_of
from ..federation.fedavg import fedavg
from ..federation.federation import Federation
from ..federation.scope import Scope
from ..training import train
from ..unlearning.apply import apply
from ..unlearning.method import Erasure, Method, Outcome
from .cache import AuditCache, method_key
from .redrawn_federation import Draw, redrawn
from .stacked_shadows import train_together, trains_together


def untrained_reference(model: Model, seed: int) -> Model | None:
    """The model before training, if that is a pretrained one. A blank head cannot tell which records are hard."""
    return Model(model.task, model.task.initial_weights(seed)) if model.task.starts_pretrained else None


def short_rounds(params: Params) -> int:
    return params.federation.rounds // 5


def short_reference(erasure: Erasure) -> Model:
    """A fifth of a retraining. It keeps the old model's preprocessing, so no record is encoded again."""
    progress.info("Training the attack's reference model, for %d rounds", short_rounds(erasure.params))
    task, seed = erasure.model.task, _reference_seed(erasure.params)
    start, schedule = Model(task, task.initial_weights(seed)), replace(erasure.schedule, seed=seed)
    return fedavg(erasure.federation.metered(), start, schedule, short_rounds(erasure.params))


def train_reference(federation: Federation, params: Params, state_store: StateStore) -> Model:
    """The attack's reference. With the seed of `retrain` it would cancel that model's scores to zero."""
    progress.info("Training the attack's reference model")
    return train(federation.metered(), replace(params, seed=_reference_seed(params)), state_store)


@dataclass(frozen=True)
class Shadow:
    """The whole pipeline again, with the real run's seed and params, on one draw of the audited records."""

    name: str
    erasure: Erasure
    draw: Draw
    cache: AuditCache

    @cached_property
    def federation(self) -> Federation:
        return redrawn(self.erasure.federation, self.draw)

    def trained(self) -> tuple[Model, StateStore]:
        def run(state_store: StateStore) -> Model:
            progress.info("Training %s", self.name)
            everyone = self.federation.within(Scope(absent=self.federation.scope.absent))
            return train(everyone, self.erasure.params, state_store, self.erasure.hooks)

        return self.cache.trained(self.name, run)

    def unlearned(self, method: Method) -> Outcome:
        model, state_store = self.trained()
        progress.info("Applying %s to %s", method.name, self.name)
        with self.cache.scratch() as folder:
            copy = state_store.copy_to(Path(folder, "archive"))
            erasure = replace(self.erasure, federation=self.federation, model=model, state_store=copy, guarantee=None)
            return apply(method, erasure).outcome


class Shadows:
    """The shadow models, in pairs with opposite coins, so that exactly half train on each audited subject."""

    def __init__(self, erasure: Erasure, cache: AuditCache, subjects: Tensor) -> None:
        self._erasure, self._cache, params = erasure, cache, erasure.params
        draws = [
            Draw(erasure.federation.scope, keyed_int(params.seed, "shadow", number // 2), number % 2)
            for number in range(params.audit.shadows)
        ]
        self.each = [Shadow(f"shadow-{number}", erasure, draw, cache) for number, draw in enumerate(draws, 1)]
        self.included = torch.stack([draw.includes(subjects) for draw in draws])

    def train(self) -> None:
        """Heads are trained together. What is not, is trained alone when it is first needed."""
        missing = [shadow for shadow in self.each if not self._cache.has(shadow.name)]
        if missing and trains_together(self._erasure.params):
            progress.info("Training %d shadows together", len(missing))
            names, draws = [shadow.name for shadow in missing], [shadow.draw for shadow in missing]
            # One record with a huge value can spoil them all, even those that leave it out.
            with suppress(RunFailed):
                self._cache.store(names, partial(train_together, self._erasure, draws))

    def losses(self, on: str = "audited") -> Tensor:
        """The losses (shadows, records) before any unlearning, on the `audited` or the `test` records."""
        self.train()
        return torch.stack([self._trained_losses(shadow)[on] for shadow in self.each])

    def unlearned_losses(self, method: Method) -> Tensor:
        self.train()
        return torch.stack([self._unlearned_losses(shadow, method) for shadow in self.each])

    def _trained_losses(self, shadow: Shadow) -> dict[str, Tensor]:
        def compute() -> dict[str, Tensor]:
            federation, model = self._erasure.federation, shadow.trained()[0]
            return {"audited": signals_of(federation, model).losses, "test": losses_on_test(federation, model)}

        return dict(self._cache.scores(shadow.name, compute))

    def _unlearned_losses(self, shadow: Shadow, method: Method) -> Tensor:
        def compute() -> dict[str, Tensor]:
            model = shadow.unlearned(method).model if shadow.federation.forget_clients() else shadow.trained()[0]
            return {"audited": signals_of(self._erasure.federation, model).losses}

        return self._cache.scores(f"{method_key(method, self._erasure)}-{shadow.name}", compute)["audited"]


def _reference_seed(params: Params) -> int:
    return keyed_int(params.seed, "reference") % 2**31
