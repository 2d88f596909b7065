"""SGD on the records to forget, run by the clients that hold them. A method supplies the loss."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from ....domain.errors import RunFailed
from ....domain.goals import Goal
from ....domain.sites import OperationKind
from ...core.forget_lock import ForgetLock
from ...core.model import Model
from ...core.streams import first_drawn
from ...core.task import LearningTask, Records
from ...evaluation.metrics import calibration_half
from ...federation.codec import sendable
from ...federation.local_sgd import LocalTrainingConfig, batches, gradient
from ...federation.operations import is_like, operation
from ...federation.scope import Part
from ...federation.site import Site
from ..gradient_steps import Losses, clipped, held_out_loss
from ..method import Erasure, Outcome, empirical


@sendable
def forgotten(site: Site, task: LearningTask, seed: int) -> Records:
    return site.records(task, Part.FORGET)


@dataclass(frozen=True)
class Steps:
    """What a forget client does. It is sent to the clients, so its functions are module-level ones or dataclasses."""

    schedule: LocalTrainingConfig
    losses: Losses
    """The losses to minimise."""
    records: Callable[[Site, LearningTask, int], Records] = forgotten
    needs_rivals: bool = True
    """Whether the loss is contrastive where the task's is. A batch of one then has no gradient, and is topped up."""
    clip: float | None = None
    momentum: float = 0.0
    restrain: Callable[[Tensor], Tensor] | None = None
    """A map that is applied to the weights after each step."""
    early_stop: bool = False
    is_imported: bool = False


@dataclass(frozen=True)
class Stepped:
    weights: Tensor
    steps: int
    unguided: bool = False
    """It was to stop early, and had no records to tell it when."""


def scaled(schedule: LocalTrainingConfig, step_scale: float, epochs: int) -> LocalTrainingConfig:
    return replace(schedule, learning_rate=schedule.learning_rate * step_scale, local_epochs=epochs)


def unlearn_on_forget_clients(erasure: Erasure, start: Model, steps: Steps, what_was_done: str) -> Outcome:
    """SGD over all the forgotten records: each forget client starts from the weights that the last one sent."""
    # Held-out records' loss is where a retrained model would stop. To suppress, the steps must go further.
    early_stop = steps.early_stop and erasure.goal is Goal.MATCH_RETRAIN
    steps = replace(steps, early_stop=early_stop, is_imported=erasure.params.imports_model)
    weights, taken, unguided = start.weights, 0, 0
    shared = {"task": start.task, "lock": start.lock, "steps": steps, "round_index": start.rounds}
    for forget_client in erasure.federation.forget_clients():
        reply = erasure.federation.run(take_steps, [forget_client], weights=weights, **shared)[forget_client]
        weights, taken, unguided = reply.weights, taken + reply.steps, unguided + reply.unguided
    warnings = []
    if torch.equal(weights, start.weights):
        warnings.append("The steps on the forgotten records did not move the weights.")
    if unguided:
        warnings.append(
            f"{unguided} of the forget clients had too few records to tell when to stop, and ran every epoch."
        )
    return Outcome(
        replace(start, weights=weights, rounds=start.rounds + 1),
        empirical(what_was_done),
        calibrated=steps.early_stop,
        details={"steps": taken},
        warnings=tuple(warnings),
    )


@operation(OperationKind.UPDATES, lambda stepped, asked: is_like(stepped.weights, asked.weights))
def take_steps(
    site: Site, task: LearningTask, weights: Tensor, lock: ForgetLock | None, steps: Steps, round_index: int
) -> Stepped:
    schedule = steps.schedule
    has_arrived = _stopping_rule(site, task, weights, steps) if steps.early_stop else None
    velocity, taken = torch.zeros_like(weights), 0
    for batch, count, seed in _batches(site, task, steps, round_index):
        if has_arrived and has_arrived(weights):
            break

        # Not the mean, or a forget client of three records would move the model as far as one with a full batch.
        def objective(leaf: Tensor, batch: Records, seed: int, count: int = count) -> Tensor:
            return steps.losses(task, leaf, batch, seed)[:count].sum() / schedule.batch_size

        batch_gradient = gradient(objective, weights, batch, seed)
        velocity = steps.momentum * velocity + clipped(batch_gradient, steps.clip)
        weights = weights - schedule.learning_rate * velocity
        weights = steps.restrain(weights) if steps.restrain else weights
        weights = lock.project(weights) if lock else weights
        taken += 1
    if not torch.isfinite(weights).all():
        raise RunFailed(f"The steps diverged on client {site.name!r}, so no model was made. Lower step_scale.")
    return Stepped(weights, taken, steps.early_stop and has_arrived is None)


def _batches(site: Site, task: LearningTask, steps: Steps, round_index: int) -> Iterator[tuple[Records, int, int]]:
    """The batches, each with how many of its first records are to be forgotten. The rest are retained negatives."""
    schedule = steps.schedule
    has_rivals = steps.needs_rivals and task.needs_gallery and site.count(Part.RETAINED)
    rivals = site.records(task) if has_rivals else None
    for batch, seed in batches(steps.records(site, task, schedule.seed), schedule, round_index):
        count = len(batch)
        if rivals is not None:
            drawn = first_drawn(rivals.streams, schedule.batch_size - count, seed)
            batch = Records.joined([batch, rivals.take(drawn)])
        yield batch, count, seed


def _stopping_rule(site: Site, task: LearningTask, start: Tensor, steps: Steps) -> Callable[[Tensor], bool] | None:
    """Whether the forgotten records' loss has reached the held-out ones', on the half that no audit then uses."""
    if not site.count(Part.NON_MEMBERS):
        return None
    seed = steps.schedule.seed
    parts = (site.records(task, part) for part in (Part.FORGET, Part.NON_MEMBERS))
    members, others = (records.take(calibration_half(records.subjects, seed)) for records in parts)
    if not len(members) or not len(others):
        return None
    both = Records.joined([members, others])
    if task.needs_gallery and len(both["image_key"].unique()) < 2:
        return None
    target = held_out_loss(task, start, members, others, both, seed, is_imported=steps.is_imported)
    return lambda weights: task.assess_losses(weights, members, both).losses.mean().item() >= target
