"""FedRemoval, the removal step of F2L2 (arXiv 2306.02216): one Newton step on the server.

w⁻ = w − H_P⁻¹ g_S, where g_S is the retained clients' gradient and H_P the Hessian on the server's public records.
As in the authors' code the gradient is the retained clients', which is right even if FedAvg has not converged.
The system is solved by Cholesky, where they run Adam on it.
"""

from dataclasses import replace

import torch
from torch import Tensor

from ...domain.errors import InputError
from ...domain.params import Params
from ...domain.params.setting import Section
from ..archive import Archive, client_key
from ..closed_form import Statistics, is_closed_form, stored_grams
from ..federation.fedavg import Update, average, collect_gradients
from ..federation.federation import Federation
from ..federation.scope import Part
from ..keeper import Keeper
from ..models.classify.gram import local_gram, normal_equations
from ..models.classify.task import Classify
from ..models.model import Model
from .method import Erasure, Method, Outcome, empirical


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
        holders = [name for name in federation.holders() if name in federation.clients()]
        self._store(archive, collect_gradients(federation, model.with_weights(self.weights(archive)), holders))

    def weights(self, archive: Archive) -> Tensor:
        return archive.get(f"{self.name}/weights").tensors["weights"]

    def gradient(self, archive: Archive, federation: Federation) -> Tensor:
        entries = [archive.get(self._entry(name)) for name in federation.clients()]
        return average(Update(entry.tensors["gradient"], entry.about["records"]) for entry in entries)

    def _store(self, archive: Archive, gradients: dict[str, Update]) -> None:
        for name, update in gradients.items():
            archive.put(self._entry(name), {"gradient": update.vector}, records=update.records)

    def _entry(self, client: str) -> str:
        return f"{self.name}/clients/{client_key(client)}"


class FedRemoval(Method[Section]):
    name = "fedremoval"
    summary = "F2L2: one Newton step on the server, from stored gradients and the public split."
    tasks = ("classify",)
    contacts = "no client for a client request; otherwise the holders"

    def faults(self, params: Params) -> list[str]:
        return [] if params.model.head == "ridge" else ["it needs a quadratic loss: set model.head=ridge."]

    def keepers(self, params: Params) -> list[Keeper]:
        # The statistics of a closed-form model give its gradients at any weights.
        return [Statistics() if is_closed_form(params) else FinalGradients()]

    def run(self, erasure: Erasure) -> Outcome:
        task = erasure.model.task
        features = erasure.federation.server.records(task, Part.PUBLIC)["features"]
        if not len(features):
            raise InputError("fedremoval needs records in the server's public split, and there are none.")
        weights, gradient = _from_statistics(erasure) if is_closed_form(erasure.params) else _from_gradients(erasure)
        step = newton_step(features, gradient.view(-1, features.shape[1]), task.ridge)
        overshoot = held_out_overshoot(features, gradient.view_as(step), task.ridge)
        warnings = [
            f"The server's {len(features):,} public records are too few to trust the step: on held-out ones the loss "
            f"curves {overshoot:.1f} times as much as the step assumed, and from 2 on it lands further from retraining "
            "than it began. Add public records, raise model.ridge, or use exact or retrain."
        ]
        return Outcome(
            replace(erasure.model, weights=weights - step.reshape(-1)),
            empirical("One Newton step, with the curvature of the server's public records, moved towards retraining."),
            details={"public_records": len(features), "overshoot": overshoot},
            warnings=tuple(warnings) if overshoot >= 2 else (),
        )


def newton_step(features: Tensor, gradient: Tensor, ridge: float) -> Tensor:
    """H⁻¹g for each class's row of the gradient, where H = XᵀX/n + μI."""
    hessian = features.T @ features / max(len(features), 1) + ridge * torch.eye(features.shape[1], dtype=features.dtype)
    return torch.cholesky_solve(gradient.T, torch.linalg.cholesky(hessian)).T


def held_out_overshoot(features: Tensor, gradient: Tensor, ridge: float, folds: int = 10) -> float:
    """vᵀHv on records that the step v was not computed from, over the vᵀg that it assumed. Above 2 the loss rises."""
    actual = assumed = 0.0
    fold_of = torch.arange(len(features)) % folds
    for fold in fold_of.unique():
        step = newton_step(features[fold_of != fold], gradient, ridge)
        actual += ((features[fold_of == fold] @ step.T).square().sum(dim=1).mean() + ridge * step.square().sum()).item()
        assumed += (step * gradient).sum().item()
    return actual / assumed if assumed else 1.0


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
