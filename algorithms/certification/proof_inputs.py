"""The inputs of the r2d and d2d proofs, read from the params and the model."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Literal, cast

from ...domain.certificates import Budget, Constants, Descent
from ...domain.errors import InputError
from ...domain.params import Params
from ...domain.progress import progress
from ..core.task import LearningTask
from ..core.task_registry import task_type
from ..federation.federation import Federation
from .preconditions import is_proved_network, proof_gaps, proved_loss, refuse_uncertifiable_training
from .rounds import Stepping

# Released weights are stored in single precision, which would round less noise away.
_LEAST_SIGMA = 1e-6
# Below this, a gradient that is summed in double precision cannot be told from its rounding errors.
_LEAST_TOLERANCE = 1e-11


def describe_descent(
    route: Literal["r2d", "d2d"],
    params: Params,
    task: LearningTask,
    *,
    records: int,
    removed: int,
    first: bool = True,
    trained_in: Literal["float32", "float64"] = "float64",
    estimates: Constants | None = None,
) -> Descent:
    """The route with no round replayed yet. Without `estimates`, the params must leave no gap in the proof."""
    stepping = Stepping.of(params, task)
    shapes = [*task.layout.shapes.values()]
    loss = None if estimates else proved_loss(params, classes=shapes[-1][0])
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
        trained_in=trained_in,
        width=shapes[0][1] if loss else 0,
    )


def refuse_sigma_below_rounding(params: Params, federation: Federation) -> None:
    """A σ that does not even cover rounding errors could certify no erasure."""
    settings, least = params.certification, _LEAST_SIGMA
    if not settings.enabled:
        return
    refuse_uncertifiable_training(params)
    if settings.mode == "residual":
        least = max(least, Budget(settings).sigma_for(2 * _LEAST_TOLERANCE / params.model.ridge))
    elif not proof_gaps(params) and (records := federation.count()):
        task = task_type(params.task).fit(params, federation)
        floor = describe_descent("r2d", params, task, records=records, removed=0).rounding
        if is_proved_network(params) and Budget(settings).sigma_for(floor) > settings.sigma:
            # Such params have always trained a model, and every erasure from it now retrains.
            progress.warning("Training is too long for any erasure to be certified. See `rescind plan`.")
        else:
            least = max(least, Budget(settings).sigma_for(floor))
    if settings.sigma < least:
        raise InputError(
            f"certification.sigma is {settings.sigma:g}, and rounding errors alone need {least:.2g}. Raise it."
        )


def least_covered(unplayed: Descent, choices: Iterable[int], allowance: float) -> Descent | None:
    """The shortest route within the allowance. None is as long as training: retraining also renews the budget."""
    shorter = (replace(unplayed, replayed=rounds) for rounds in choices if rounds < unplayed.rounds)
    return next((descent for descent in shorter if descent.sensitivity <= allowance), None)


def at_least(unplayed: Descent, choices: Iterable[int], rounds: int | None = None) -> Descent:
    """The shortest route of at least `rounds`. The default, half of training's, is `auto`'s where nothing is proved."""
    wanted = unplayed.rounds / 2 if rounds is None else rounds
    return replace(unplayed, replayed=min(choice for choice in choices if choice >= wanted))
