"""The retained records' gradient, from what training stored. Only a client that loses some of its records is asked."""

from torch import Tensor

from ....domain.params import Params
from ...core.model import Model
from ...core.state_store import StateStore, client_key
from ...core.task import Refit
from ...federation.fedavg import Update, average, collect_gradients
from ...federation.federation import Federation
from ...federation.hooks import TrainingHook
from ...federation.scope import Part
from ...models.closed_form import Statistics, is_closed_form, solver_for
from ..method import Erasure


class FinalGradients(TrainingHook):
    """Later requests start again from the same weights, so that none of them needs the other clients."""

    name = "gradients"
    holds = "the weights that training ended on, and each client's gradient there"

    def after_training(self, state_store: StateStore, federation: Federation, model: Model) -> None:
        state_store.put(f"{self.name}/weights", {"weights": model.weights})
        self._store(state_store, collect_gradients(federation, model))

    def after_erasure(self, state_store: StateStore, federation: Federation, model: Model) -> None:
        for name in federation.forget_clients():
            state_store.remove(self._entry(name))
        stale = [name for name in federation.clients() if not self._is_current(state_store, federation, name)]
        self._store(state_store, collect_gradients(federation, model.with_weights(self.weights(state_store)), stale))

    def after_refit(self, state_store: StateStore, federation: Federation, refit: Refit) -> None:
        self.after_training(state_store, federation, Model(refit.task, refit.carry(self.weights(state_store))))

    def weights(self, state_store: StateStore) -> Tensor:
        return state_store.get(f"{self.name}/weights").tensors["weights"]

    def gradient(self, state_store: StateStore, federation: Federation) -> Tensor:
        entries = [state_store.get(self._entry(name)) for name in federation.clients()]
        return average(Update(entry.tensors["gradient"], entry.about["records"]) for entry in entries)

    def _is_current(self, state_store: StateStore, federation: Federation, client: str) -> bool:
        """A client may have joined, or gained records, since training."""
        entry = self._entry(client)
        return (
            state_store.has(entry)
            and state_store.get(entry).about["records"] == federation.counts[client][Part.RETAINED]
        )

    def _store(self, state_store: StateStore, gradients: dict[str, Update]) -> None:
        for name, update in gradients.items():
            state_store.put(self._entry(name), {"gradient": update.vector}, records=update.records)

    def _entry(self, client: str) -> str:
        return f"{self.name}/clients/{client_key(client)}"


def gradient_hook(params: Params) -> TrainingHook:
    """The statistics of a closed-form model give its gradients at any weights."""
    return Statistics(params) if is_closed_form(params) else FinalGradients()


def stored_gradient(erasure: Erasure) -> tuple[Tensor, Tensor]:
    """The weights to step from, and the gradient there."""
    if is_closed_form(erasure.params):
        solver = solver_for(erasure.params)
        return erasure.model.weights, solver.gradient(erasure.federation, erasure.state_store, erasure.model)
    hook = FinalGradients()
    hook.after_erasure(erasure.state_store, erasure.federation, erasure.model)
    return hook.weights(erasure.state_store), hook.gradient(erasure.state_store, erasure.federation)
