"""How soon a model regains the forgotten records. What was only hidden comes back faster than after retraining."""

from dataclasses import replace
from math import isfinite

from torch import Tensor

from ...domain.audits import Relearning
from ...domain.errors import RunFailed
from ..core.model import Model
from ..evaluation.metrics import signals_of
from ..federation.fedavg import collect_updates, run_rounds
from ..federation.scope import Part
from ..unlearning.method import Erasure

MOST_ROUNDS = 10


def relearning(erasure: Erasure, model: Model, retrained: Model | None, members: Tensor, target: float) -> Relearning:
    """The rounds until the members' mean loss is `target` again, which is the old model's."""
    own = _losses(erasure, model, members, target)
    control = () if retrained is None else _losses(erasure, retrained, members, target)
    rounds, control_rounds = (len(run) - 1 if run and run[-1] <= target else None for run in (own, control))
    return Relearning(target, own, rounds, control, control_rounds)


def _losses(erasure: Erasure, model: Model, members: Tensor, target: float) -> tuple[float, ...]:
    federation, forget_clients = erasure.federation, erasure.federation.forget_clients()
    # Whoever holds the weights is free to ignore a forget lock.
    model = replace(model, lock=None)
    losses = [signals_of(federation, model).losses[members].mean().item()]
    while losses[-1] > target and len(losses) <= MOST_ROUNDS:
        model = run_rounds(
            model, 1, lambda at: collect_updates(federation, at, erasure.schedule, forget_clients, Part.FORGET)
        )
        losses.append(signals_of(federation, model).losses[members].mean().item())
    if not all(map(isfinite, [target, *losses])):
        raise RunFailed("The losses are not finite.")
    return tuple(losses)
