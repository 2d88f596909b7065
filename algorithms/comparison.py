"""Unlearning methods side by side with the original model and with retraining, for one training seed."""

import logging
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING

from ..domain.audits import Utility
from ..domain.comparisons import ORIGINAL, RETRAIN, Row
from ..domain.errors import InputError, RescindError, SiteFailed
from ..domain.gate import judge
from ..domain.goals import Goal
from ..domain.guarantees import Guarantee
from ..domain.params import Params
from ..domain.progress import progress
from ..domain.task_kinds import Trait
from ..domain.uis import uis
from .audit.auditor import Auditor
from .audit.shadows import train_reference
from .core.model import Model
from .core.state_store import StateStore
from .evaluation.by_client import metrics_by_client
from .evaluation.membership import attack
from .evaluation.metrics import signals_of
from .federation.federation import Federation
from .federation.hooks import TrainingHook
from .federation.scope import Scope
from .models.closed_form import is_closed_form
from .training import train
from .unlearning.apply import apply, model_errors
from .unlearning.method import Erasure, Method, Outcome
from .unlearning.registry import configured, hooks_of

if TYPE_CHECKING:
    import pyarrow as pa

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Entrant:
    """A row that still lacks its scores, and the model to score. None if the method made none."""

    row: Row
    model: Model | None = None
    calibrated: bool = False


def compare(
    federation: Federation,
    params: Params,
    method_names: Sequence[str],
    scratch: Path,
    *,
    goal: Goal = Goal.MATCH_RETRAIN,
    proxy: "pa.Table | None" = None,
) -> list[Row]:
    """Rows for `original`, `retrain`, then each method, all trained with `params.seed`.

    The federation's scope says what to forget. Nothing is left in `scratch`, since stored updates derive from the data.
    """
    names = [name for name in dict.fromkeys([RETRAIN, *method_names]) if name != ORIGINAL]
    methods = [configured(name, params) for name in names]
    if not federation.forget_clients():
        raise InputError("The request matches no training record, so there is nothing to forget. Name another value.")
    scratch.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(dir=scratch) as folder:
        # A closed form has no randomness, so its reference would be the retrained model itself.
        has_reference = not (is_closed_form(params) or params.imports_model)
        reference = (
            train_reference(federation, params, StateStore(Path(folder, "reference"))) if has_reference else None
        )
        state_store = StateStore(Path(folder, ORIGINAL))
        original = train_original(federation, params, state_store, _hooks(methods, params))
        assert original.model is not None
        erasure = Erasure(federation, original.model, params, state_store, goal=goal, proxy=proxy)
        entrants = [original, *(attempt(method, erasure, scratch) for method in methods)]
    progress.info("Measuring %d models", sum(entrant.model is not None for entrant in entrants))
    scorer = Scorer(erasure, reference, audit_half=any(entrant.calibrated for entrant in entrants))
    return [scorer.row(entrant) for entrant in entrants]


def train_original(
    federation: Federation, params: Params, state_store: StateStore, hooks: Sequence[TrainingHook]
) -> Entrant:
    """On the records to forget as well."""
    progress.info("Training the original model")
    everyone = federation.within(Scope(absent=federation.scope.absent))
    started = time.perf_counter()
    model = train(everyone, params, state_store, hooks)
    return Entrant(Row(ORIGINAL, seconds=time.perf_counter() - started, bytes=everyone.traffic.bytes), model)


def attempt(method: Method, erasure: Erasure, scratch: Path) -> Entrant:
    """Apply the method to a copy of the state store. Its failure becomes the row's note."""
    if method.name == RETRAIN and erasure.params.imports_model:
        return Entrant(Row(RETRAIN, note="Rescind did not train this model, so it cannot retrain it."))
    progress.info("Applying %s", method.name)
    try:
        with TemporaryDirectory(dir=scratch) as folder:
            applied = apply(method, replace(erasure, state_store=erasure.state_store.copy_to(Path(folder, "state"))))
    except SiteFailed:
        raise
    except RescindError as error:
        return Entrant(Row(method.name, note=error.one_line))
    except Exception as error:
        # A method may come from another package, whose messages are not known to be free of identities.
        log.exception("The method %s failed", method.name)
        return Entrant(Row(method.name, note=f"{method.name} stopped with {type(error).__name__}. See the log."))
    outcome = applied.outcome
    row = Row(
        method.name,
        outcome.guarantee.kind,
        seconds=applied.seconds,
        bytes=applied.bytes,
        storage=sum(erasure.state_store.size(hook.name) for hook in method.hooks(erasure.params)),
        note=" ".join(outcome.warnings) or None,
        details=outcome.details,
    )
    return Entrant(row, outcome.model, outcome.calibrated)


class Scorer:
    """Measures models on one request. `audit_half` keeps every row's attack off the records that methods tune on."""

    def __init__(self, erasure: Erasure, reference: Model | None, *, audit_half: bool) -> None:
        params, self.erasure, self.audit_half = erasure.params, erasure, audit_half
        # Shadows for every method would cost many times what the comparison does. Other levels use no cache.
        audit = replace(params.audit, level="standard") if params.audit.level == "thorough" else params.audit
        self._auditor = Auditor(replace(erasure, params=replace(params, audit=audit)), Path())
        self._baseline = 0 if reference is None else signals_of(erasure.federation, reference).losses

    def row(self, entrant: Entrant) -> Row:
        row, model, auditor = entrant.row, entrant.model, self._auditor
        if model is None:
            return row
        if row.guarantee is not None:
            audit = auditor.audit(None, Outcome(model, Guarantee(row.guarantee, ""), calibrated=entrant.calibrated))
            row = replace(row, verdict=judge(row.guarantee, audit, self.erasure.params.gate, self.erasure.goal).verdict)
        reading = auditor.reading(model)
        if found := attack(auditor.index.scores(self._baseline - reading.signals.losses, audit_half=self.audit_half)):
            row = replace(row, attack_auc=found.auc, attack_low=found.low, attack_high=found.high)
        by_client = metrics_by_client(self.erasure.federation, model, self.erasure.params.audit.min_subjects)
        figures = {name: getattr(reading.utility, name) for name in ("forget", "retain", "test", "unseen")}
        return replace(
            row, uis=self._uis(reading.utility), metrics=reading.utility.metrics, by_client=by_client, **figures
        )

    def _uis(self, utility: Utility) -> float | None:
        original = self._auditor.reading(self.erasure.model).utility.test
        removes_class, forget = self.erasure.removes_classes, utility.forget
        if not self.erasure.params.has(Trait.CLASSES) or not original or utility.test is None or forget is None:
            return None
        return uis(original_test=original, test=utility.test, forget=forget, removes_class=removes_class)


def _hooks(methods: Sequence[Method], params: Params) -> list[TrainingHook]:
    return hooks_of([method for method in methods if not model_errors(method, params)], params)
