"""A method that takes steps until the goal's target is met, and checks that between rounds."""

from abc import abstractmethod
from dataclasses import replace
from typing import TYPE_CHECKING, Any, ClassVar, TypeVar

import torch
from torch import Tensor

from ....domain.goals import Goal
from ....domain.progress import progress
from ....domain.task_kinds import Trait
from ...evaluation.metrics import gallery_of
from ...federation.traffic import payload_bytes
from ..method import ALL_TASKS, Erasure, Method, Outcome, empirical
from .config import AIMED_SETTLE_STEPS, RetainingConfig, StepwiseConfig, defaults_for
from .loop import UnlearningLoop
from .retained_set import RetainedSet, retained_errors
from .steps import Rule
from .target import target_errors, target_of

if TYPE_CHECKING:
    from .aim import Aim

Config = TypeVar("Config", bound=StepwiseConfig)


def forget_client_errors(erasure: Erasure) -> list[str]:
    if erasure.federation.forget_clients():
        return []
    return ["it works on the training records that the requests pick, and they pick none. Check the data's splits."]


class Stepwise(Method[Config]):
    tasks = ALL_TASKS
    goals = tuple(Goal)
    contacts = "the forget clients"
    what_is_done: ClassVar[str]
    """The sentence that opens the guarantee's statement."""

    @abstractmethod
    def rule(self, loop: UnlearningLoop) -> Rule: ...

    def finish(self, loop: UnlearningLoop, rule: Rule) -> None:
        """Any steps that follow the stop."""

    def retained_set(self, erasure: Erasure) -> RetainedSet | None:
        return RetainedSet.of(erasure)

    def request_errors(self, erasure: Erasure) -> list[str]:
        errors = forget_client_errors(erasure)
        errors += retained_errors(erasure) if isinstance(self.config, RetainingConfig) else []
        return errors + (target_errors(erasure) if self.config.early_stop else [])

    def run(self, erasure: Erasure) -> Outcome:
        config, retained = self.config, self.retained_set(erasure)
        aim = self._aim(erasure, retained) if retained else None
        if aim and config.settle_steps is None:
            config = replace(config, settle_steps=AIMED_SETTLE_STEPS)
        loop = (
            UnlearningLoop(replace(erasure, model=aim.model), config, aim.retained)
            if aim
            else UnlearningLoop(erasure, config, retained)
        )
        details = self._run_to_target(loop, self.rule(loop)) | ({"aimed": True} if aim else {})
        details |= {"steps": loop.taken.total(), "learning_rate": loop.optimiser.learning_rate}
        if loop.taken and (left_out := len(erasure.federation.forget_clients()) - len(loop.taken)):
            loop.warnings.append(f"{left_out} of the forget clients took no step. Raise max_steps.")
        details |= retained.details if retained else {}
        done = self.what_is_done if loop.taken else "The model met the method's target already, and was not changed."
        weights = aim.task.folded(loop.weights) if aim else loop.weights
        outcome = outcome_with(erasure, weights, done, details, loop.warnings)
        return replace(outcome, calibrated=self.calibrates(erasure))

    def expected_cost(self, erasure: Erasure) -> float | None:
        """Its traffic, if it stops halfway to the cap: each forget client gets a turn, and then a check."""
        federation, rounds = erasure.federation, erasure.params.federation.rounds
        if not (rounds and federation.clients()):
            return None
        turns = self.config.max_steps / 2 * min(1, len(federation.forget_clients()) / self._interval(erasure))
        weights, gallery = payload_bytes(erasure.model.weights), gallery_of(federation, erasure.model.task)
        check = (weights + payload_bytes(gallery)) * self.config.early_stop
        return turns * (1 + check / (2 * weights)) / (rounds * len(federation.clients()))

    def _interval(self, erasure: Erasure) -> int:
        return self.config.check_every or defaults_for(erasure.params.task).check_every

    def calibrates(self, erasure: Erasure) -> bool:
        return self.config.early_stop and erasure.goal is Goal.MATCH_RETRAIN

    def _aim(self, erasure: Erasure, retained: RetainedSet) -> "Aim | None":
        is_wanted = isinstance(self.config, RetainingConfig) and self.config.aim
        if not is_wanted or not erasure.params.has(Trait.SPEECH) or erasure.goal is not Goal.SUPPRESS:
            return None
        # The other tasks need not load the speech libraries.
        from .aim import aim_of

        return aim_of(erasure, retained)

    def _run_to_target(self, loop: UnlearningLoop, rule: Rule) -> dict[str, Any]:
        config, interval = self.config, self._interval(loop.erasure)
        target = target_of(loop.erasure, config, config.match) if config.early_stop else None
        measured = target.measure(loop.weights) if target else None
        if target is None or measured is None:
            # Ascent has no upper bound, so with nothing to go by it does not run on to the cap.
            steps = loop.steps_in_a_pass if config.early_stop else config.max_steps
            while loop.steps_left and loop.taken.total() < steps:
                loop.take_round(rule, min(interval, steps))
            loop.settle(rule, interval)
            if config.early_stop:
                loop.warnings.append(
                    "Too few records could tell when to stop without spoiling the audit, so one pass was made. "
                    "Set early_stop=false and max_steps to choose the length."
                )
            return {"stop": None, "target_met": None}

        def checked() -> float:
            found = target.measure(loop.weights)
            assert found is not None
            progress.debug(
                "%s: %.3g after %d steps, aiming at %.3g", self.name, found, loop.taken.total(), target.level
            )
            return found

        while loop.steps_left and not target.is_met(measured):
            short = loop.weights
            loop.take_round(rule, interval)
            if target.is_met(measured := checked()) and target.rule != "utility":
                loop.weights, measured = target.first_met_between(short, loop.weights, measured)
        if stopped_at := loop.taken.total():
            loop.settle(rule, interval)
            self.finish(loop, rule)
            measured = checked() if loop.taken.total() > stopped_at else measured
        if not target.is_met(measured):
            loop.warnings.append(f"{target.shortfall(measured)} Raise max_steps or learning_rate.")
        return target.details(measured)


def outcome_with(
    erasure: Erasure, weights: Tensor, what_was_done: str, details: dict[str, Any], warnings: list[str]
) -> Outcome:
    model = erasure.model
    unmoved = ["The weights did not move."] if torch.equal(weights, model.weights) else []
    new_model = replace(model, weights=weights, rounds=model.rounds + 1)
    return Outcome(new_model, empirical(what_was_done), details=details, warnings=(*warnings, *unmoved))
