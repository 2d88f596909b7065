"""Models that depend on their records only through sums, which the server keeps and solves from."""

from collections.abc import Collection

from ....domain import schema
from ....domain.errors import InputError
from ....domain.params import Params
from ....domain.task_kinds import Trait
from ...core.model import Model
from ...core.state_store import StateStore
from ...federation.federation import Federation
from ...federation.hooks import TrainingHook
from .cca import CcaSolver
from .kernel import KernelSolver
from .ridge import RidgeSolver
from .solver import STATISTICS, Solver

MAX_COLUMNS = 5_000
_SOLVERS: dict[str, type[Solver]] = {"ridge": RidgeSolver, "kernel": KernelSolver, "cca": CcaSolver}


def is_closed_form(params: Params) -> bool:
    return params.model.head == "cca" or (params.has(Trait.HEAD) and params.model.has_closed_form)


def solver_for(params: Params) -> Solver:
    return _SOLVERS[params.model.head](params)


def refuse_too_many_columns(params: Params, columns: Collection[str]) -> None:
    features = sum(name.startswith(schema.FEATURE_PREFIX) for name in columns)
    if is_closed_form(params) and features > MAX_COLUMNS:
        raise InputError(
            f"The data has {features:,} feature columns. A {params.model.head} head keeps their square, so its limit "
            f"is {MAX_COLUMNS:,}. Set model.head=softmax, or leave columns out with data.ignore."
        )


class Statistics(TrainingHook):
    name = STATISTICS
    holds = "sums of products of the records, and each client's counts"
    keeps_influence = False

    def __init__(self, params: Params) -> None:
        self._params = params

    def after_erasure(self, state_store: StateStore, federation: Federation, model: Model) -> None:
        solver_for(self._params).forget(federation, state_store, model)
