"""What r2d and d2d share: choose how many rounds to run on the retained records, run them, and add the noise."""

from abc import abstractmethod
from dataclasses import replace
from math import hypot, inf
from typing import Literal, cast

from torch import Tensor

from ...domain.certificates import Budget, Descent, gaussian_epsilon
from ...domain.errors import InputError
from ...domain.guarantees import Guarantee, GuaranteeKind
from ...domain.params import Params
from ...domain.progress import progress
from ...domain.task_kinds import Trait, tasks_with
from ..certification.accountant import (
    AccountantHook,
    PrivacyAccountant,
    certified,
    covering_account,
    release,
    retrain_needed,
)
from ..certification.claims import partial_clients
from ..certification.estimates import estimate_constants
from ..certification.preconditions import DESCENT_MODES, is_proved_network, mode_errors, proof_gaps
from ..certification.proof_inputs import at_least, describe_descent, least_covered
from ..certification.rounds import descend
from ..federation.hooks import TrainingHook
from .method import Config, Erasure, Method, Outcome, empirical

Rounds = Literal["auto"] | int


class Replaying(Method[Config]):
    guarantee = GuaranteeKind.CERTIFIED
    tasks = tasks_with(Trait.HEAD, Trait.CLASSES)

    @property
    @abstractmethod
    def wanted(self) -> tuple[str, Rounds]:
        """The param that sets the number of rounds, and its value."""

    @abstractmethod
    def choices(self, erasure: Erasure) -> list[int]:
        """The numbers of rounds that can be run, in rising order, up to those of training."""

    @abstractmethod
    def starting_weights(self, erasure: Erasure, accountant: PrivacyAccountant, rounds: int) -> Tensor: ...

    @abstractmethod
    def describe(self, rounds: int, trained: int) -> str: ...

    def errors(self, params: Params) -> list[str]:
        (key, wanted), trained = self.wanted, params.federation.rounds
        errors = mode_errors(params, DESCENT_MODES)
        if wanted != "auto" and not 0 <= wanted <= trained:
            errors.append(f"{key} is {wanted}. Set it to auto, or from 0 to federation.rounds, {trained}.")
        return errors

    def request_errors(self, erasure: Erasure) -> list[str]:
        if erasure.params.certification.mode == "fedavg" and partial_clients(erasure.federation):
            return [
                "with certification.mode=fedavg it removes whole clients only, and the batch takes part of a client's "
                "records. Use retrain now, and train with certification.mode=sgd or full_batch for such requests."
            ]
        return []

    def hooks(self, params: Params) -> list[TrainingHook]:
        return [AccountantHook()]

    def run(self, erasure: Erasure) -> Outcome:
        federation, params, old = erasure.federation, erasure.params, erasure.model
        if not federation.clients():
            raise InputError("No client has a record left to train on, so no model can be made.")
        accountant = covering_account(erasure.state_store, old, federation, params)
        route = cast(Literal["r2d", "d2d"], self.name)
        gaps = proof_gaps(params, route)
        if not gaps and is_proved_network(params) and accountant.trained_in != "float64":
            gaps = ["An earlier release trained this network, from outside the ball. Run `rescind train`."]
        latest = old.with_weights(cast(Tensor, accountant.unnoised))
        unplayed = describe_descent(
            route,
            params,
            old.task,
            records=accountant.trained_records,
            removed=accountant.trained_records - federation.count(),
            first=not accountant.releases,
            trained_in=accountant.trained_in,
            estimates=estimate_constants(federation, latest, params) if gaps else None,
        )
        descent = self._unproved(erasure, unplayed) if gaps else self._proved(erasure, unplayed, accountant)
        rounds, done = descent.replayed, self.describe(descent.replayed, descent.rounds)
        guarantee = (
            _estimated(accountant, descent, params, done) if gaps else certified(accountant, descent, params, done)
        )

        progress.info("Running %d of %d rounds on the retained records", rounds, descent.rounds)
        start = replace(old, weights=self.starting_weights(erasure, accountant, rounds), rounds=descent.rounds - rounds)
        model = release(
            accountant, descend(federation, start, params, rounds), descent, erasure.state_store, federation, params
        )
        return Outcome(
            model,
            guarantee,
            details={"rounds": rounds, "share_of_retraining": rounds / descent.rounds},
            warnings=tuple(f"Not certified. {gap}" for gap in gaps),
        )

    def _proved(self, erasure: Erasure, unplayed: Descent, accountant: PrivacyAccountant) -> Descent:
        if any(route.errors() for route in accountant.releases):
            raise retrain_needed("An earlier erasure from this model had no certificate.")
        (key, wanted), budget = self.wanted, Budget(erasure.params.certification)
        if wanted != "auto":
            descent = at_least(unplayed, self.choices(erasure), wanted)
            if descent.sensitivity > budget.left(accountant.releases):
                raise retrain_needed(
                    f"With {key}={wanted} the distance to retraining may be {descent.sensitivity:.3g}, and the noise "
                    f"covers {budget.left(accountant.releases):.3g} more. With auto it may be covered."
                )
            return descent
        if descent := least_covered(unplayed, self.choices(erasure), budget.allowance(accountant.releases)):
            return descent
        raise retrain_needed(
            f"With {unplayed.removed / unplayed.records:.2%} of the records removed, certification.sigma "
            f"({erasure.params.certification.sigma:g}) covers no {self.name} run that is shorter than training."
        )

    def _unproved(self, erasure: Erasure, unplayed: Descent) -> Descent:
        _, wanted = self.wanted
        return at_least(unplayed, self.choices(erasure), None if wanted == "auto" else wanted)


def _estimated(accountant: PrivacyAccountant, descent: Descent, params: Params, what_was_done: str) -> Guarantee:
    """The estimate has keys of its own, so that no reader takes the estimate for a certificate."""
    settings, releases = params.certification, (*accountant.releases, descent)
    distance = hypot(*(route.sensitivity for route in releases))
    delta = settings.delta - sum(route.tail for route in releases)
    epsilon = gaussian_epsilon(multiplier=settings.sigma / distance if distance else inf, delta=delta)
    estimate = {
        "epsilon": epsilon if epsilon < inf else None,
        "delta": settings.delta,
        "sigma": settings.sigma,
        "gradient": descent.constants.gradient,
        "smoothness": descent.constants.smoothness,
    }
    found = f"ε is estimated at {epsilon:.3g}" if epsilon < inf else "no finite ε can even be estimated"
    guarantee = empirical(f"{what_was_done} Noise was added; from measured constants, {found}.")
    return replace(guarantee, evidence={"estimate": estimate})
