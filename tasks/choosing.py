"""Decide whether a batch needs a new model, and which method makes it."""

from dataclasses import dataclass

from ..algorithms.archive import Archive
from ..algorithms.certification.preconditions import proof_gaps
from ..algorithms.federation.scope import Part
from ..algorithms.models.model import Model
from ..algorithms.unlearning.applying import erasure_faults
from ..algorithms.unlearning.method import Erasure, Method
from ..algorithms.unlearning.registry import AUTO, configured, keepers_for
from ..domain.errors import Refusal
from ..domain.gate import Verdict
from ..domain.guarantees import GuaranteeKind
from ..domain.params import Params
from ..domain.params.parsing import parse
from ..domain.params.timing import as_trained
from ..domain.versions import TRAINED
from .resolving import Batch
from .run import Run
from .step import step

REBUILDS = ("exact", "retrain")
"""The methods that use nothing of the old model's weights, cheapest first."""


@dataclass(frozen=True)
class Choice:
    method: Method
    erasure: Erasure
    """With the parent's own archive, which must be copied before the method runs."""
    notes: tuple[str, ...]


@step
def choose_method(run: Run, batch: Batch, name: str) -> Choice:
    parent = batch.parent
    assert parent is not None
    same_data = parent.ingestion == run.shards.manifest.ingestion.id
    params = as_trained(run.params, parent.params) if same_data else run.params
    # Whatever training stored must be kept up, even if erase.methods has changed since.
    keepers = {one.name: one for source in (parse(Params, parent.params), params) for one in keepers_for(source)}
    erasure = Erasure(
        run.federation.within(batch.scope),
        Model.load(run.workspace.model_folder(parent.token)),
        params,
        Archive(run.workspace.archive_folder(parent.token)),
        list(keepers.values()),
        None if parent.method == TRAINED else parent.guarantee,
    )
    rebuilds = [configured(rebuild, params) for rebuild in (REBUILDS if same_data else REBUILDS[-1:])]
    usable = [method for method in rebuilds if not erasure_faults(method, erasure)]
    reason = _why_rebuild(batch, erasure) if same_data else "the data was split again since the model was trained"
    if name == AUTO:
        return Choice((None if reason else _certifying(erasure)) or usable[0], erasure, ())
    if reason and name not in [method.name for method in usable]:
        return Choice(usable[0], erasure, (f"{usable[0].name} takes the place of {name}, because {reason}.",))
    method = configured(name, params)
    if faults := erasure_faults(method, erasure):
        raise Refusal(f"The method {name} cannot be used here:", faults)
    return Choice(method, erasure, ())


def needs_new_model(batch: Batch, method: str) -> bool:
    """With no new request, only to replace a result that failed or was rejected, or on asking for a rebuild."""
    parent = batch.parent
    if parent is None or batch.erasing:
        return parent is not None
    inexact = parent.guarantee.kind is not GuaranteeKind.EXACT
    return bool(batch.waiting) and (_unusable(batch) is not None or (method in REBUILDS and inexact))


def _certifying(erasure: Erasure) -> Method | None:
    """The method that the model's certified training was for, if its proof applies."""
    params = erasure.params
    if not params.certification.enabled:
        return None
    is_residual = params.certification.mode == "residual"
    method = configured("fedremoval" if is_residual else "r2d", params)
    return None if erasure_faults(method, erasure) or (not is_residual and proof_gaps(params)) else method


def _why_rebuild(batch: Batch, erasure: Erasure) -> str | None:
    nothing_to_unlearn = not erasure.federation.count(Part.FORGET)
    return _unusable(batch) or ("the model was trained on none of these records" if nothing_to_unlearn else None)


def _unusable(batch: Batch) -> str | None:
    assert batch.parent is not None
    if any(request.id not in batch.parent.excludes for request in batch.waiting):
        return "the model has seen records that are already purged"
    return f"version {batch.parent.number} failed its gate" if batch.parent.verdict is Verdict.FAIL else None
