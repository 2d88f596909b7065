"""The inputs of the r2d and d2d proofs, read from the params and the model."""

from typing import Literal, cast

from ...domain.certificates import Budget, Constants, Descent
from ...domain.params import Params
from ..models.task import LearningTask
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
    """With no round replayed yet. Without `estimates`, the params must leave no gap in the proof."""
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
