"""A ridge head solved from per-client sufficient statistics, which the server keeps."""

from collections.abc import Collection

import numpy as np
import torch

from ..domain.params import Params
from .archive import Archive, client_key
from .federation.federation import Federation
from .federation.scope import Part
from .keeper import Keeper
from .models.classify.census import Census
from .models.classify.gram import LocalGram, local_gram, normal_equations
from .models.classify.inputs import InputSpec, survey
from .models.classify.task import Classify, public_census, public_survey
from .models.model import Model


def is_closed_form(params: Params) -> bool:
    return params.task == "classify" and params.model.has_closed_form


class Statistics(Keeper):
    name = "statistics"
    holds = "each client's sums, category counts and Gram matrix"
    keeps_influence = False

    def after_erasure(self, archive: Archive, federation: Federation, model: Model) -> None:
        assert isinstance(model.task, Classify)
        _discard(archive, federation.holders())
        holders = [name for name in federation.holders() if name in federation.clients()]
        _store(archive, federation.run(local_gram, holders, spec=model.task.preprocessor.spec))


def solve_from_statistics(federation: Federation, params: Params, archive: Archive) -> Model:
    """The preprocessing and minimiser of the retained records. Asks only clients whose statistics are not stored."""
    _discard(archive, federation.holders())
    grams = stored_grams(archive, federation)
    missing = [name for name in federation.clients() if name not in grams]

    on_public = params.model.fit_on == "public"
    known = {name for gram in grams.values() for name in gram.text_columns}
    surveys = (
        [public_survey(federation)] if on_public else [known, *federation.run(survey, missing, known=known).values()]
    )
    spec = InputSpec.of(params, federation.server.columns, surveys)
    # If the erased rows held a column's only text, it is a column of numbers now, and every client must say so.
    stale = [name for name in federation.clients() if name not in grams or grams[name].spec != spec]
    collected = federation.run(local_gram, stale, spec=spec)
    _store(archive, collected)
    current = [(grams | collected)[name] for name in federation.clients()]

    census = public_census(federation, spec) if on_public else Census.merged([gram.census for gram in current])
    task = Classify.of(params, spec, census)
    return Model(task, _solved(*normal_equations(task.preprocessor, current), task.ridge))


def stored_grams(archive: Archive, federation: Federation) -> dict[str, LocalGram]:
    """Those of the retained clients that cover as many records as the client now retains."""
    entries = {name: archive.get(_entry(name)) for name in federation.clients() if archive.has(_entry(name))}
    grams = {name: LocalGram.from_stored(entry.tensors, entry.about) for name, entry in entries.items()}
    return {name: gram for name, gram in grams.items() if gram.census.records == federation.counts[name][Part.RETAINED]}


def _solved(gram: np.ndarray, moments: np.ndarray, ridge: float) -> torch.Tensor:
    factor = torch.linalg.cholesky(torch.from_numpy(gram + ridge * np.eye(len(gram))))
    return torch.cholesky_solve(torch.from_numpy(moments), factor).T.reshape(-1)


def _store(archive: Archive, grams: dict[str, LocalGram]) -> None:
    for name, gram in grams.items():
        tensors, about = gram.to_stored()
        archive.put(_entry(name), tensors, **about)


def _discard(archive: Archive, clients: Collection[str]) -> None:
    for name in clients:
        archive.remove(_entry(name))


def _entry(client: str) -> str:
    return f"{Statistics.name}/{client_key(client)}"
