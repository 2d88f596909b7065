"""Solve a kernel head. The scaler comes from the clients' moments, and all else that is chosen from public records."""

import hashlib
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from math import ceil, inf, log2
from typing import Any, cast

import numpy as np
import torch
from threadpoolctl import threadpool_limits

from ....domain.errors import CheckFailed
from ....domain.keyed import digest_of
from ....domain.records import JsonRecord
from ...core.model import Model
from ...core.state_store import StateStore
from ...core.streams import first_drawn
from ...core.task import Records
from ...core.task_registry import task_type
from ...federation.codec import sendable
from ...federation.federation import Federation
from ...federation.scope import Part
from ..classify.kernel_head import ONE, Kernel, KernelHead, groups_of
from ..classify.supervised import Supervised
from . import packed
from .calibration import calibrate
from .client_statistics import current_statistics
from .kernel_search import FEWEST_RECORDS, Sample, choose_kernel
from .solver import MISFIT, STATISTICS, TOLERANCE, Solver
from .sums import Sums, checked_sums, current_sums, sums_errors

_CHOICE = f"{STATISTICS}/kernel"
_RECORDS_TO_SEARCH, _RECORDS_TO_VALIDATE = 1000, 2000
_SHRINKAGES, _USUAL_SHRINKAGE = (512, 64, 8, 1, 1 / 8), 8
"""Tried in turn on the random features' prior variance, for as long as the public records' error falls."""
_FARTHEST_TARGET = 1024


@sendable
@dataclass(frozen=True)
class KernelDesign:
    task: Supervised

    @property
    def head(self) -> KernelHead:
        return cast(KernelHead, self.task.head)

    @cached_property
    def digest(self) -> str:
        stored = self.task.to_json()
        return digest_of([stored["preprocessor"], stored["backbone_digest"], stored["kernel"]["basis"]])

    @property
    def widths(self) -> tuple[int, int]:
        return len(self.head.gains), len(self.task.preprocessor.classes)

    def whole_numbers(self, records: Records) -> tuple[np.ndarray, np.ndarray]:
        return self.head.whole_numbers(records["features"]), np.rint(_targets(self.task, records) * ONE)


@dataclass(frozen=True)
class _Choice(JsonRecord):
    made_from: str
    """A digest of the preprocessing and of the public records that had a say."""
    kernel: Kernel


class KernelSolver(Solver):
    subtracts = True

    def solve(self, federation: Federation, state_store: StateStore) -> Model:
        spec, statistics = current_statistics(federation, self.params, state_store)
        task = cast(type[Supervised], task_type(self.params.task)).of(self.params, spec, statistics)
        public = self._public(federation, task)
        with threadpool_limits(1):  # the last digits of a factorisation depend on the number of threads
            kernel = self._chosen(task, public, federation.count(), state_store)
        sums = current_sums(federation, state_store, KernelDesign(task.with_kernel(kernel)))
        with threadpool_limits(1):
            return _validated(task.with_kernel(kernel), sums, public, federation.count())

    def check(
        self, federation: Federation, state_store: StateStore, model: Model, changed: list[str]
    ) -> dict[str, Any]:
        """The probe ties the sums to the rows. The loss is μ-strongly convex, so ‖w − w*‖ ≤ ‖∇L(w)‖/μ."""
        sums = checked_sums(federation, state_store, _design_of(model), changed)
        distance, tolerance = _distance(model, sums, federation.count())
        if not distance <= tolerance:
            raise CheckFailed(f"The exact solution is up to {distance:.1e} from the minimum of its sums: {MISFIT}")
        return {
            "check": "probe of the changed clients",
            "distance_to_fresh_weights_at_most": distance,
            "tolerance": tolerance,
        }

    def errors_in_full(self, federation: Federation, state_store: StateStore, model: Model) -> Iterator[str]:
        design = _design_of(model)
        fresh = design.task.fit(self.params, federation)
        if not fresh.preprocessor.close_to(design.task.preprocessor):
            yield "Its preprocessing is not that of the stored records."
        elif (
            _stored_choice(state_store, self._made_from(fresh, self._public(federation, fresh), federation.count()))
            is None
        ):
            yield "Its kernel was not chosen from the stored public records."
        elif errors := list(sums_errors(federation, state_store, design)):
            yield from errors
        else:
            self.check(federation, state_store, model, [])

    def newton_step(self, federation: Federation, state_store: StateStore, model: Model) -> Model | None:
        design = _design_of(model)
        sums, head = current_sums(federation, state_store, design), design.head
        # The model's own ridge, which was set for more records.
        penalties = federation.count() * design.task.ridge / head.gains**2
        return model.with_weights(_as_weights(_coefficients(sums, penalties), head))

    def _public(self, federation: Federation, task: Supervised) -> Records:
        drawn = federation.server.drawn(task, Part.PUBLIC, _RECORDS_TO_VALIDATE, self.params.seed)
        return drawn.take(first_drawn(drawn.streams, None, self.params.seed))

    def _waves(self, records: int) -> int:
        return min(self.params.model.random_features // 2, 2 ** ceil(log2(max(records, 64))))

    def _made_from(self, task: Supervised, public: Records, records: int) -> str:
        searched = [
            values[:_RECORDS_TO_SEARCH].numpy().tobytes() for values in (public.subjects, *public.tensors.values())
        ]
        return digest_of([task.digest, self._waves(records), hashlib.sha256(b"".join(searched)).hexdigest()])

    def _chosen(self, task: Supervised, public: Records, records: int, state_store: StateStore) -> Kernel:
        made_from = self._made_from(task, public, records)
        if (kernel := _stored_choice(state_store, made_from)) is None:
            searched, fitted = public.take(torch.arange(min(len(public), _RECORDS_TO_SEARCH))), task.preprocessor
            inputs = KernelDesign(task).head.whole_inputs(searched["features"])[:, :-1]
            left_out = searched.streams if task.settings.known_subjects else searched.subjects
            sample = Sample(inputs, _targets(task, searched), left_out.numpy())
            numbers = len(fitted.means), len(fitted.spec.numeric)
            kernel = choose_kernel(sample, groups_of(fitted), *numbers, self._waves(records), self.params.seed)
            state_store.put(_CHOICE, {}, **_Choice(made_from, kernel).to_json())
        return kernel


def _stored_choice(state_store: StateStore, made_from: str) -> Kernel | None:
    choice = _Choice.from_json(state_store.get(_CHOICE).about) if state_store.has(_CHOICE) else None
    return choice.kernel if choice and choice.made_from == made_from else None


def _validated(task: Supervised, sums: Sums, public: Records, records: int) -> Model:
    """With the ridge and the calibration that do best on the public records."""
    head, is_enough = KernelDesign(task).head, len(public) >= FEWEST_RECORDS
    public = public.take(torch.arange(len(public) * is_enough))
    features, targets = head.whole_numbers(public["features"]), _targets(task, public)
    *others, wave = head.kernel.variances
    tried, least = [], inf
    # Public records are usually of other people, and would ask for all that is known of a person to be shrunk away.
    for shrinkage in _SHRINKAGES if is_enough and not task.settings.known_subjects else (_USUAL_SHRINKAGE,):
        shrunk = KernelHead(replace(head.kernel, variances=(*others, wave / shrinkage)), task.preprocessor)
        outputs = features @ (coefficients := _coefficients(sums, ONE**2 / shrunk.variances)) / ONE
        if (error := ((outputs - targets) ** 2).sum()) >= least:
            break
        tried, least = [*tried, (shrunk, coefficients, outputs)], error
    head, coefficients, outputs = tried[-1]
    temperature, bias = calibrate(outputs, targets) if task.classes else (1.0, 0.0)
    chosen = {"temperature": temperature, "bias": bias, "is_calibrated": is_enough}
    kernel = replace(head.kernel, ridge=1 / (records * head.total_variance), **chosen)
    return Model(task.with_kernel(kernel), _as_weights(coefficients, head))


def _coefficients(sums: Sums, penalties: np.ndarray) -> np.ndarray:
    if (solved := packed.solve(sums.products, penalties, sums.with_targets)) is None:
        raise CheckFailed(f"The sums are no sums of squares: {MISFIT}")
    return solved


def _as_weights(coefficients: np.ndarray, head: KernelHead) -> torch.Tensor:
    return torch.from_numpy(coefficients.T / (head.gains * ONE)).reshape(-1)


def _distance(model: Model, sums: Sums, records: int) -> tuple[float, float]:
    """How far the weights can be from the minimum, and what rounding alone can make of that bound."""
    gains, ridge = _design_of(model).head.gains[:, None], model.task.ridge
    weights = model.weights.view(-1, len(gains)).numpy().T
    products = packed.times(sums.products, gains * weights)
    gradient = gains * (products - sums.with_targets / ONE) / records + ridge * weights
    return float(np.linalg.norm(gradient) / ridge), max(TOLERANCE, 1e-13 * float(np.linalg.norm(weights)) / ridge)


def _targets(task: Supervised, records: Records) -> np.ndarray:
    labels = records["label"].numpy()[:, None]
    if task.preprocessor.spec.has_targets:
        return labels.clip(-_FARTHEST_TARGET, _FARTHEST_TARGET)
    return (labels == np.arange(len(task.classes))).astype(float)


def _design_of(model: Model) -> KernelDesign:
    return KernelDesign(cast(Supervised, model.task))
