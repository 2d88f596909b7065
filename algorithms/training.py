"""Training from scratch. Retraining is this same function on fewer records, which is what makes it exact."""

from collections.abc import Sequence

from ..domain.errors import InputError
from ..domain.params import Params
from .certification.preconditions import refuse_uncertifiable_training
from .certification.trainer import train_certified
from .core.model import Model
from .core.state_store import StateStore
from .core.task_registry import task_type
from .evaluation.curves import TrainingCurve
from .federation.fedavg import Observer, fedavg_loop
from .federation.federation import Federation
from .federation.hooks import TrainingHook
from .federation.local_sgd import LocalTrainingConfig
from .federation.resume import Resumption
from .models.closed_form import Statistics, is_closed_form, solver_for


def train(
    federation: Federation,
    params: Params,
    state_store: StateStore,
    hooks: Sequence[TrainingHook] = (),
    observers: Sequence[Observer] = (),
    resumption: Resumption | None = None,
    curve: TrainingCurve | None = None,
) -> Model:
    """Fit preprocessing and weights on the retained records. Empties the state store, then lets the hooks fill it.

    With certification on, the model returned has its noise added. The observers see the rounds before that,
    and no curve is drawn, since it would describe weights without noise.
    """
    if not federation.clients():
        raise InputError("No client has a record left to train on, so no model can be made.")
    refuse_uncertifiable_training(params)
    state_store.remove()
    resumption = resumption or Resumption()
    if params.certification.enabled:
        model = train_certified(federation, params, state_store, hooks, observers, resumption)
    elif is_closed_form(params):
        model = solver_for(params).solve(federation, state_store)
        if not any(isinstance(hook, Statistics) for hook in hooks):
            state_store.remove(Statistics.name)
    else:
        task = task_type(params.task).fit(params, federation)
        start = Model(task, task.initial_weights(params.seed))
        loop = fedavg_loop(federation, LocalTrainingConfig.of(params, task))
        observers = [*observers, curve.observer(task)] if curve else observers
        model = resumption.run(loop, start, params.federation.rounds, state_store, hooks, observers)
    for hook in hooks:
        # Preparing for later erasures is no part of what training costs.
        hook.after_training(state_store, federation.metered(), model)
    return model
