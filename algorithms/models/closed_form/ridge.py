"""A ridge head solved from per-client sufficient statistics, which the server keeps."""

from collections.abc import Collection
from typing import Any, cast

import numpy as np
import torch

from ....domain.errors import CheckFailed
from ....domain.params import Params
from ....domain.sites import OperationKind
from ...core.model import Model
from ...core.state_store import StateStore, client_key
from ...core.task import LearningTask
from ...core.task_registry import task_type
from ...federation.fedavg import Update, average, update_fits
from ...federation.federation import Federation
from ...federation.local_sgd import full_gradient
from ...federation.operations import operation
from ...federation.scope import Part
from ...federation.site import Site
from ..classify.feature_statistics import FeatureStatistics
from ..classify.gram import LocalGram, local_gram, normal_equations
from ..classify.inputs import InputSpec, infer_schema
from ..classify.supervised import Supervised, public_statistics, public_text_columns
from .solver import MISFIT, STATISTICS, TOLERANCE, Solver


class RidgeSolver(Solver):
    def solve(self, federation: Federation, state_store: StateStore) -> Model:
        return _from_statistics(federation, self.params, state_store)

    def check(
        self, federation: Federation, state_store: StateStore, model: Model, changed: list[str]
    ) -> dict[str, Any]:
        """It uses no stored statistic. The loss is μ-strongly convex, so ‖w − w*‖ ≤ ‖∇L(w)‖/μ."""
        assert isinstance(model.task, Supervised)
        fresh, distance = model.task.fit(self.params, federation), float("inf")
        if fresh.preprocessor.close_to(model.task.preprocessor):
            gradients = federation.run(_gradient, task=model.task, weights=model.weights)
            distance = average(gradients.values()).norm().item() / fresh.ridge
        if not distance <= TOLERANCE:
            raise CheckFailed(
                f"The exact solution failed its check against the clients' rows (distance up to {distance:.1e}, "
                f"allowed {TOLERANCE:.0e}): {MISFIT}"
            )
        return {"check": "gradient on all rows", "distance_to_fresh_weights_at_most": distance, "tolerance": TOLERANCE}

    def forget(self, federation: Federation, state_store: StateStore, model: Model) -> None:
        assert isinstance(model.task, Supervised)
        _discard(state_store, federation.forget_clients())
        forget_clients = [name for name in federation.forget_clients() if name in federation.clients()]
        _store(state_store, federation.run(local_gram, forget_clients, spec=model.task.preprocessor.spec))

    def gradient(self, federation: Federation, state_store: StateStore, model: Model) -> torch.Tensor:
        task = model.task
        assert isinstance(task, Supervised)
        grams = stored_grams(state_store, federation)
        stale = [name for name in federation.clients() if name not in grams]
        grams |= federation.run(local_gram, stale, spec=task.preprocessor.spec)
        gram, moments = map(torch.from_numpy, normal_equations(task.preprocessor, list(grams.values())))
        weights = model.weights.view(-1, len(gram))
        return (weights @ gram - moments.T + task.ridge * weights).reshape(-1)


@operation(OperationKind.UPDATES, update_fits)
def _gradient(site: Site, task: LearningTask, weights: torch.Tensor) -> Update:
    parts = [Update(full_gradient(task, weights, records), len(records)) for records in site.in_turn(task)]
    return Update(average(parts), sum(part.records for part in parts))


def _from_statistics(federation: Federation, params: Params, state_store: StateStore) -> Model:
    """The preprocessing and minimiser of the retained records. Asks only clients whose statistics are not stored."""
    _discard(state_store, federation.forget_clients())
    grams = stored_grams(state_store, federation)
    missing = [name for name in federation.clients() if name not in grams]

    on_public = params.model.fit_on == "public"
    known = {name for gram in grams.values() for name in gram.text_columns}
    text_columns = (
        [public_text_columns(federation)]
        if on_public
        else [known, *federation.run(infer_schema, missing, known=known).values()]
    )
    spec = InputSpec.of(params, federation.server.columns, text_columns)
    # If the erased rows held a column's only text, it is a column of numbers now, and every client must say so.
    stale = [name for name in federation.clients() if name not in grams or grams[name].spec != spec]
    collected = federation.run(local_gram, stale, spec=spec)
    _store(state_store, collected)
    current = [(grams | collected)[name] for name in federation.clients()]

    statistics = (
        public_statistics(federation, spec)
        if on_public
        else FeatureStatistics.merged([gram.statistics for gram in current])
    )
    task = cast(type[Supervised], task_type(params.task)).of(params, spec, statistics)
    return Model(task, _solved(*normal_equations(task.preprocessor, current), task.ridge))


def stored_grams(state_store: StateStore, federation: Federation) -> dict[str, LocalGram]:
    """The stored Gram matrices that cover as many records as their client now retains."""
    entries = {name: state_store.get(_entry(name)) for name in federation.clients() if state_store.has(_entry(name))}
    grams = {name: LocalGram.from_stored(entry.tensors, entry.about) for name, entry in entries.items()}
    return {
        name: gram for name, gram in grams.items() if gram.statistics.records == federation.counts[name][Part.RETAINED]
    }


def _solved(gram: np.ndarray, moments: np.ndarray, ridge: float) -> torch.Tensor:
    factor = torch.linalg.cholesky(torch.from_numpy(gram + ridge * np.eye(len(gram))))
    return torch.cholesky_solve(torch.from_numpy(moments), factor).T.reshape(-1)


def _store(state_store: StateStore, grams: dict[str, LocalGram]) -> None:
    for name, gram in grams.items():
        tensors, about = gram.to_stored()
        state_store.put(_entry(name), tensors, **about)


def _discard(state_store: StateStore, clients: Collection[str]) -> None:
    for name in clients:
        state_store.remove(_entry(name))


def _entry(client: str) -> str:
    return f"{STATISTICS}/{client_key(client)}"
