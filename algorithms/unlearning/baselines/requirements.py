"""A precondition that several baselines share."""

from ....domain.params import Params
from ...models.closed_form import is_closed_form


def rounds_errors(params: Params) -> list[str]:
    if is_closed_form(params):
        return ["it needs a model trained in rounds, and this one is solved in closed form. Set model.solver=fedavg."]
    if params.imports_model:
        return ["it needs a model trained in rounds, and with federation.rounds=0 this one was not. Use orthograd."]
    return []
