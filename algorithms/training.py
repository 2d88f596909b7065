"""Training from scratch. Retraining is this same function on fewer records, which is what makes it exact."""

from collections.abc import Sequence

from ..domain.errors import InputError
from ..domain.params import Params
from .archive import Archive
from .certification.preconditions import refuse_uncertifiable_training
from .certification.training import train_certified
from .closed_form import Statistics, is_closed_form, solve_from_statistics
from .federation.fedavg import Observer, fedavg_loop
from .federation.federation import Federation
from .federation.local_training import Schedule
from .federation.resuming import Resumption
from .keeper import Keeper
from .models.model import Model
from .models.registry import task_type


def train(
    federation: Federation,
    params: Params,
    archive: Archive,
    keepers: Sequence[Keeper] = (),
    observers: Sequence[Observer] = (),
    resumption: Resumption | None = None,
) -> Model:
    """Fit preprocessing and weights on the retained records. Empties the archive, then lets the keepers fill it.

    With certification on, the model returned has its noise added. The observers see the rounds before that.
    """
    if not federation.clients():
        raise InputError("No client has a record left to train on, so no model can be made.")
    refuse_uncertifiable_training(params)
    archive.remove()
    resumption = resumption or Resumption()
    if params.certification.enabled:
        model = train_certified(federation, params, archive, keepers, observers, resumption)
    elif is_closed_form(params):
        model = solve_from_statistics(federation, params, archive)
        if not any(isinstance(keeper, Statistics) for keeper in keepers):
            archive.remove(Statistics.name)
    else:
        task = task_type(params.task).fit(params, federation)
        start = Model(task, task.initial_weights(params.seed))
        loop = fedavg_loop(federation, Schedule.of(params, task))
        model = resumption.run(loop, start, params.federation.rounds, archive, keepers, observers)
    for keeper in keepers:
        # Preparing for later erasures is no part of what training costs.
        keeper.after_training(archive, federation.metered(), model)
    return model
