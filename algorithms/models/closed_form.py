"""A ridge head solved from per-client sufficient statistics, which the server keeps."""

from collections.abc import Collection

import numpy as np
import torch

from ...domain import schema
from ...domain.errors import InputError
from ...domain.params import Params
from ..core.model import Model
from ..core.state_store import StateStore, client_key
from ..federation.federation import Federation
from ..federation.hooks import TrainingHook
from ..federation.scope import Part
from .classify.feature_statistics import FeatureStatistics
from .classify.gram import LocalGram, local_gram, normal_equations
from .classify.inputs import InputSpec, infer_schema
from .classify.task import Classify, public_statistics, public_text_columns


def refuse_too_many_columns(params: Params, columns: Collection[str]) -> None:
    features = sum(name.startswith(schema.FEATURE_PREFIX) for name in columns)
    if is_closed_form(params) and features > MAX_COLUMNS:
        raise InputError(
            f"The data has {features:,} feature columns. A ridge head keeps their square for each client, so its limit "
            f"is {MAX_COLUMNS:,}. Set model.head=softmax, or leave columns out with data.ignore."
        )


def is_closed_form(params: Params) -> bool:
    return params.task == "classify" and params.model.has_closed_form


MAX_COLUMNS = 5_000


class Statistics(TrainingHook):
    name = "statistics"
    holds = "each client's sums, category counts and Gram matrix"
    keeps_influence = False

    def after_erasure(self, state_store: StateStore, federation: Federation, model: Model) -> None:
        assert isinstance(model.task, Classify)
        _discard(state_store, federation.forget_clients())
        forget_clients = [name for name in federation.forget_clients() if name in federation.clients()]
        _store(state_store, federation.run(local_gram, forget_clients, spec=model.task.preprocessor.spec))


def solve_from_statistics(federation: Federation, params: Params, state_store: StateStore) -> Model:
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
    task = Classify.of(params, spec, statistics)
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
    return f"{Statistics.name}/{client_key(client)}"
