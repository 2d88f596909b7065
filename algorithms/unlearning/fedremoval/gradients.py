"""The retained records' gradient, from what training stored. Only a client that loses some of its records is asked."""

import torch
from torch import Tensor

from ....domain.params import Params
from ...archive import Archive, client_key
from ...closed_form import Statistics, is_closed_form, stored_grams
from ...federation.fedavg import Update, average, collect_gradients
from ...federation.federation import Federation
from ...federation.scope import Part
from ...keeper import Keeper
from ...models.classify.gram import local_gram, normal_equations
from ...models.classify.task import Classify
from ...models.model import Model
from ..method import Erasure


class FinalGradients(Keeper):
    """Later requests start again from the same weights, so that none of them needs the other clients."""

    name = "gradients"
    holds = "the weights that training ended on, and each client's gradient there"

    def after_training(self, archive: Archive, federation: Federation, model: Model) -> None:
        archive.put(f"{self.name}/weights", {"weights": model.weights})
        self._store(archive, collect_gradients(federation, model))

    def after_erasure(self, archive: Archive, federation: Federation, model: Model) -> None:
        for name in federation.holders():
            archive.remove(self._entry(name))
        stale = [name for name in federation.clients() if not self._is_current(archive, federation, name)]
        self._store(archive, collect_gradients(federation, model.with_weights(self.weights(archive)), stale))

    def weights(self, archive: Archive) -> Tensor:
        return archive.get(f"{self.name}/weights").tensors["weights"]

    def gradient(self, archive: Archive, federation: Federation) -> Tensor:
        entries = [archive.get(self._entry(name)) for name in federation.clients()]
        return average(Update(entry.tensors["gradient"], entry.about["records"]) for entry in entries)

    def _is_current(self, archive: Archive, federation: Federation, client: str) -> bool:
        """A client may have joined, or gained records, since training."""
        entry = self._entry(client)
        return archive.has(entry) and archive.get(entry).about["records"] == federation.counts[client][Part.RETAINED]

    def _store(self, archive: Archive, gradients: dict[str, Update]) -> None:
        for name, update in gradients.items():
            archive.put(self._entry(name), {"gradient": update.vector}, records=update.records)

    def _entry(self, client: str) -> str:
        return f"{self.name}/clients/{client_key(client)}"


def gradient_keeper(params: Params) -> Keeper:
    """The statistics of a closed-form model give its gradients at any weights."""
    return Statistics() if is_closed_form(params) else FinalGradients()


def stored_gradient(erasure: Erasure) -> tuple[Tensor, Tensor]:
    """The weights to step from, and the gradient there."""
    return _from_statistics(erasure) if is_closed_form(erasure.params) else _from_gradients(erasure)


def _from_gradients(erasure: Erasure) -> tuple[Tensor, Tensor]:
    keeper = FinalGradients()
    keeper.after_erasure(erasure.archive, erasure.federation, erasure.model)
    return keeper.weights(erasure.archive), keeper.gradient(erasure.archive, erasure.federation)


def _from_statistics(erasure: Erasure) -> tuple[Tensor, Tensor]:
    federation, task = erasure.federation, erasure.model.task
    assert isinstance(task, Classify)
    grams = stored_grams(erasure.archive, federation)
    stale = [name for name in federation.clients() if name not in grams]
    grams |= federation.run(local_gram, stale, spec=task.preprocessor.spec)
    gram, moments = map(torch.from_numpy, normal_equations(task.preprocessor, list(grams.values())))
    weights = erasure.model.weights.view(-1, len(gram))
    return erasure.model.weights, (weights @ gram - moments.T + task.ridge * weights).reshape(-1)
