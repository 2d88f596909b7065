"""A precondition that several baselines share."""

from ....domain.params import Params
from ...closed_form import is_closed_form


def rounds_faults(params: Params) -> list[str]:
    if is_closed_form(params):
        return ["it needs a model trained in rounds, and this one is solved in closed form. Set model.solver=fedavg."]
    return []
