"""The rounds that the proofs of r2d and d2d describe.

Every round's batches are drawn afresh and in secret. With batches keyed by the seed and the round, the rounds that
d2d adds could not be matched with those of a retraining run.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from itertools import accumulate

import numpy as np
import torch
from torch import Tensor

from ...domain.keyed import keyed_int
from ...domain.params import Params
from ...domain.sites import OperationKind
from ..core.model import Model
from ..core.streams import first_drawn
from ..core.task import LearningTask
from ..federation.fedavg import Observer, Update, collect_gradients, finite_updates, run_rounds, update_fits
from ..federation.federation import Federation
from ..federation.local_sgd import full_gradient, gradient
from ..federation.operations import operation
from ..federation.scope import Part
from ..federation.site import Site
from .preconditions import LINEAR_HEADS, is_proved_network, learning_rate, proof_gaps
from .secret import secret_positions, secret_seed

_FRACTION_OF_RADIUS = 0.95


@dataclass(frozen=True)
class Stepping:
    mode: str
    learning_rate: float
    batch_size: int
    local_steps: int
    radius: float | None

    @classmethod
    def of(cls, params: Params, task: LearningTask) -> "Stepping":
        settings = params.certification
        return cls(
            settings.mode,
            learning_rate(params, task.default_learning_rate),
            params.federation.batch_size,
            settings.local_steps if settings.mode == "fedavg" else 1,
            settings.radius,
        )

    def project(self, weights: Tensor) -> Tensor:
        length = weights.norm().item() if self.radius else 0.0
        return weights * (self.radius / length) if self.radius and length > self.radius else weights


def starting_model(task: LearningTask, params: Params) -> Model:
    """A network whose constants are proved must start inside the ball, and it is kept in double precision.

    Its output layer starts at zero, since a training that is short enough to certify could not undo a random one.
    """
    weights, radius = task.initial_weights(params.seed), params.certification.radius
    if radius and is_proved_network(params) and not proof_gaps(params):
        weights, first = weights.double(), task.layout.sizes[0]
        weights[first:] = 0
        weights *= _FRACTION_OF_RADIUS * radius / weights.norm()
    return Model(task, weights)


def descend(
    federation: Federation, model: Model, params: Params, rounds: int, observers: Sequence[Observer] = ()
) -> Model:
    """`rounds` more rounds on the retained records. The result has no noise, so it must not be released as it is."""
    stepping = Stepping.of(params, model.task)
    # In single precision the descent stalls further from the optimum than the bounds allow.
    model = model.with_weights(model.weights.double()) if params.model.head in LINEAR_HEADS else model
    return run_rounds(model, rounds, partial(_collect, federation, stepping), stepping.project, observers)


def _collect(federation: Federation, stepping: Stepping, model: Model) -> dict[str, Update]:
    shared = {"task": model.task, "weights": model.weights}
    if stepping.mode == "fedavg":
        updates = federation.run(_local_steps, stepping=stepping, seed=secret_seed(), **shared)
    else:
        gradients = (
            federation.run(_drawn_gradient, each=_draw_batch(federation, stepping.batch_size), **shared)
            if stepping.mode == "sgd"
            else collect_gradients(federation, model)
        )
        rate = stepping.learning_rate
        updates = {name: Update(-rate * reply.vector, reply.records) for name, reply in gradients.items()}
    return finite_updates(updates, model.rounds, stepping.learning_rate)


def _draw_batch(federation: Federation, size: int) -> dict[str, dict[str, Tensor]]:
    """One batch, uniform with replacement over all the clients' records, as each client's row numbers.

    Clients with no row in it are asked too, so that the traffic, which is reported, says nothing of the draw.
    """
    names = federation.clients()
    starts = [0, *accumulate(federation.counts[name][Part.RETAINED] for name in names)]
    positions = np.sort(secret_positions(starts[-1], size))
    chunks = np.split(positions, np.searchsorted(positions, starts[1:-1]))
    return {
        name: {"rows": torch.tensor(chunk - start)} for name, chunk, start in zip(names, chunks, starts, strict=False)
    }


@operation(OperationKind.UPDATES, update_fits)
def _drawn_gradient(site: Site, task: LearningTask, weights: Tensor, rows: Tensor) -> Update:
    if not len(rows):
        return Update(torch.zeros_like(weights), 0)
    return Update(full_gradient(task, weights, site.records(task).take(rows)), len(rows))


@operation(OperationKind.UPDATES, update_fits)
def _local_steps(site: Site, task: LearningTask, weights: Tensor, stepping: Stepping, seed: int) -> Update:
    records, trained = site.records(task), weights
    for step in range(stepping.local_steps):
        batch = records.take(first_drawn(records.streams, stepping.batch_size, keyed_int(seed, step)))
        trained = stepping.project(trained - stepping.learning_rate * gradient(task.objective, trained, batch))
    return Update(trained - weights, len(records))
