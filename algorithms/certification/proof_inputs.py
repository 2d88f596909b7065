"""The inputs of the r2d and d2d proofs, read from the params and the model."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Literal, cast

from ...domain.certificates import Budget, Constants, Descent
from ...domain.params import Params
from ..core.task import LearningTask
from .preconditions import linear_loss
from .rounds import Stepping


def describe_descent(
    route: Literal["r2d", "d2d"],
    params: Params,
    task: LearningTask,
    *,
    records: int,
    removed: int,
    first: bool = True,
    estimates: Constants | None = None,
) -> Descent:
    """The route with no round replayed yet. Without `estimates`, the params must leave no gap in the proof."""
    stepping = Stepping.of(params, task)
    loss = None if estimates else linear_loss(params, classes=task.layout.shapes["weight"][0])
    return Descent(
        route=route,
        sampling=cast(Literal["fedavg", "sgd", "full_batch"], stepping.mode),
        learning_rate=stepping.learning_rate,
        rounds=params.federation.rounds,
        replayed=0,
        local_steps=stepping.local_steps,
        batch_size=stepping.batch_size,
        records=records,
        removed=removed,
        tail=Budget(params.certification).tail,
        constants=loss.constants() if loss else cast(Constants, estimates),
        loss=loss,
        first=first,
    )


def least_covered(unplayed: Descent, choices: Iterable[int], allowance: float) -> Descent | None:
    """The shortest route within the allowance. None is as long as training: retraining also renews the budget."""
    shorter = (replace(unplayed, replayed=rounds) for rounds in choices if rounds < unplayed.rounds)
    return next((descent for descent in shorter if descent.sensitivity <= allowance), None)


def at_least(unplayed: Descent, choices: Iterable[int], rounds: int | None = None) -> Descent:
    """The shortest route of at least `rounds`. The default, half of training's, is `auto`'s where nothing is proved."""
    wanted = unplayed.rounds / 2 if rounds is None else rounds
    return replace(unplayed, replayed=min(choice for choice in choices if choice >= wanted))
