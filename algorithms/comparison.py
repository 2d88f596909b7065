"""Unlearning methods side by side with the original model and with retraining, for one training seed."""

import logging
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory

from ..domain.audits import Attack, Audit
from ..domain.comparisons import ORIGINAL, RETRAIN, Row
from ..domain.errors import InputError, RescindError
from ..domain.gate import judge
from ..domain.keyed import keyed_int
from ..domain.params import Params
from ..domain.progress import progress
from .archive import Archive
from .audit.auditing import untrained_reference
from .audit.measuring import calibration_half, measure_utility, membership_scores
from .audit.membership import Scores, attack
from .closed_form import is_closed_form
from .federation.federation import Federation
from .federation.scope import Scope
from .keeper import Keeper
from .models.model import Model
from .training import train
from .unlearning.applying import apply, model_faults
from .unlearning.method import Erasure, Method
from .unlearning.registry import configured, keepers_of

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Entrant:
    """A row that still lacks its scores, and the model to score. None if the method made none."""

    row: Row
    model: Model | None = None
    calibrated: bool = False


def compare(federation: Federation, params: Params, method_names: Sequence[str], scratch: Path) -> list[Row]:
    """Rows for `original`, `retrain`, then each method, all trained with `params.seed`.

    The federation's scope says what to forget. Nothing is left in `scratch`, since stored updates derive from the data.
    """
    names = [name for name in dict.fromkeys([RETRAIN, *method_names]) if name != ORIGINAL]
    methods = [configured(name, params) for name in names]
    if not federation.holders():
        raise InputError("The request matches no training record, so there is nothing to forget. Name another value.")
    scratch.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(dir=scratch) as folder:
        # A closed form has no randomness, so its reference would be the retrained model itself.
        reference = (
            None if is_closed_form(params) else train_reference(federation, params, Archive(Path(folder, "reference")))
        )
        archive = Archive(Path(folder, ORIGINAL))
        original = train_original(federation, params, archive, _keepers(methods, params))
        assert original.model is not None
        erasure = Erasure(federation, original.model, params, archive)
        entrants = [original, *(attempt(method, erasure, scratch) for method in methods)]
    progress.info("Measuring %d models", sum(entrant.model is not None for entrant in entrants))
    scorer = Scorer(erasure, reference, audit_half=any(entrant.calibrated for entrant in entrants))
    return [scorer.row(entrant) for entrant in entrants]


def train_original(federation: Federation, params: Params, archive: Archive, keepers: Sequence[Keeper]) -> Entrant:
    """On the records to forget as well."""
    progress.info("Training the original model")
    everyone = federation.within(Scope(absent=federation.scope.absent))
    started = time.perf_counter()
    model = train(everyone, params, archive, keepers)
    return Entrant(Row(ORIGINAL, seconds=time.perf_counter() - started, bytes=everyone.traffic.bytes), model)


def train_reference(federation: Federation, params: Params, archive: Archive) -> Model:
    """The attack's reference. With the seed of the `retrain` row it would cancel that row's scores to zero."""
    progress.info("Training the attack's reference model")
    return train(federation.metered(), replace(params, seed=keyed_int(params.seed, "reference") % 2**31), archive)


def attempt(method: Method, erasure: Erasure, scratch: Path) -> Entrant:
    """Apply the method to a copy of the archive. Its failure becomes the row's note."""
    progress.info("Applying %s", method.name)
    try:
        with TemporaryDirectory(dir=scratch) as folder:
            applied = apply(method, replace(erasure, archive=erasure.archive.copy_to(Path(folder, "archive"))))
    except RescindError as error:
        return Entrant(Row(method.name, note=" ".join(str(error).replace("\n  - ", " ").split())))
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
        storage=sum(erasure.archive.size(keeper.name) for keeper in method.keepers(erasure.params)),
        note=" ".join(outcome.warnings) or None,
        details=outcome.details,
    )
    return Entrant(row, outcome.model, outcome.calibrated)


class Scorer:
    """Measures models on one request. `audit_half` keeps every row's attack off the records that methods tune on."""

    def __init__(self, erasure: Erasure, reference: Model | None, *, audit_half: bool) -> None:
        self.federation, self.original, self.params = erasure.federation, erasure.model, erasure.params
        self.audit_half = audit_half
        self._reference = reference and membership_scores(self.federation, reference)
        untrained = untrained_reference(self.original, self.params.seed)
        self._gate_reference = untrained and membership_scores(self.federation, untrained)
        self._utility_before = measure_utility(self.federation, self.original)
        self._scores_before = membership_scores(self.federation, self.original)

    def row(self, entrant: Entrant) -> Row:
        row, model = entrant.row, entrant.model
        if model is None:
            return row
        is_original = model is self.original
        utility = self._utility_before if is_original else measure_utility(self.federation, model)
        scores = self._scores_before if is_original else membership_scores(self.federation, model)
        found = self._attack(scores, self._reference, self.audit_half)
        if row.guarantee is not None:
            before, after = (
                self._attack(one, self._gate_reference, entrant.calibrated) for one in (self._scores_before, scores)
            )
            audit = Audit(self._utility_before, utility, before, after)
            row = replace(row, verdict=judge(row.guarantee, audit, self.params.gate).verdict)
        return replace(
            row, forget=utility.forget, retain=utility.retain, test=utility.test, attack_auc=found and found.auc
        )

    def _attack(self, scores: Scores, reference: Scores | None, audit_half: bool) -> Attack | None:
        scores = scores.minus(reference) if reference else scores
        return attack(scores.take(~calibration_half(scores.subjects, self.params.seed)) if audit_half else scores)


def _keepers(methods: Sequence[Method], params: Params) -> list[Keeper]:
    return keepers_of([method for method in methods if not model_faults(method, params)], params)
