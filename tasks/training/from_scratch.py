"""Train a model from scratch, without any record under a request, or register an imported one."""

import time
from dataclasses import asdict
from typing import Any

from ...algorithms.certification.proof_inputs import refuse_sigma_below_rounding
from ...algorithms.core.model import Model
from ...algorithms.core.state_store import StateStore
from ...algorithms.evaluation.by_client import metrics_by_client
from ...algorithms.evaluation.curves import TrainingCurve
from ...algorithms.evaluation.metrics import measure_utility
from ...algorithms.federation.federation import Federation
from ...algorithms.federation.scope import Scope
from ...algorithms.models.closed_form import Statistics, is_closed_form, refuse_too_many_columns, solver_for
from ...algorithms.training import train
from ...algorithms.unlearning.registry import hooks_for
from ...domain.errors import CheckFailed
from ...domain.gate import Verdict
from ...domain.guarantees import Guarantee, GuaranteeKind
from ...domain.metrics import training_shortfall
from ...domain.params.idle import idle_settings
from ...domain.params.timing import as_trained
from ...domain.progress import progress
from ...domain.requests import ERASED_STATES, Request, RequestState, Selector, id_ranges
from ...domain.suppression import lost_suppression
from ...domain.versions import TRAINED, Version
from ..context import Run, step, tell
from ..release.register import draft_version, new_token
from .imported_models import refuse_a_checkpoint_that_saw_the_data


@step
def train_model(run: Run, grown: Version | None = None, added: frozenset[Selector] | None = None) -> Version:
    """If the data has only `grown` since that version was solved, the `added` records go into its sums."""
    is_imported, requests = run.params.imports_model, run.ledger.requests()
    # A pretrained model has seen the records that are still stored, whatever was filed since.
    excluded = [
        request for request in requests if (request.state in ERASED_STATES if is_imported else request.blocks_training)
    ]
    refuse_a_checkpoint_that_saw_the_data(run, excluded)
    idle = idle_settings(run.params, run.sites.manifest.ingestion.roles)
    progress.info("Starting the clients")
    federation = run.federation.within(
        Scope(frozenset(request.selector for request in excluded), added=added or frozenset())
    )
    refuse_too_many_columns(run.params, federation.server.columns)
    refuse_sigma_below_rounding(run.params, federation)
    records = federation.count()
    if not is_imported:
        progress.info("Training on %s records of %d clients", f"{records:,}", len(federation.clients()))
    token, metered, started = new_token(), federation.metered(), time.perf_counter()
    state_store, resumption = (
        StateStore(run.workspace.state_folder(token)),
        run.resumption(run.params, federation.scope),
    )
    curve = TrainingCurve(federation, run.params)
    model = _with_added_records(run, grown, excluded, metered, state_store) if grown and added else None
    model = model or train(metered, run.params, state_store, hooks_for(run.params), resumption=resumption, curve=curve)
    seconds = time.perf_counter() - started
    tell(f"Trained on {records:,} records of {len(federation.clients())} clients in {seconds:.1f} s.")
    progress.info("Measuring utility")
    utility = measure_utility(federation, model)
    claims = _claims_of_a_checkpoint(excluded) if is_imported else _claims_of_training(run, records)
    if run.ledger.snapshot().champion and (reason := training_shortfall(run.params.gate, None, utility)):
        claims |= {"verdict": Verdict.INCONCLUSIVE, "reasons": (*claims["reasons"], reason)}
    return draft_version(
        run,
        token,
        model,
        run.params,
        parent=None,
        method=TRAINED,
        requests=tuple(request.id for request in excluded if request.state is RequestState.DATA_ERASED),
        excludes=tuple(request.id for request in excluded),
        data_after=run.data_digest,
        training_records=records,
        audit={"utility": asdict(utility)},
        seconds=seconds,
        bytes=metered.traffic.bytes,
        clients_contacted=len(metered.traffic.contacted),
        warnings=(
            *idle,
            *model.task.warnings(run.params),
            *(_drawn_splits(run) if is_imported else ()),
            *resumption.warnings,
        ),
        by_client=metrics_by_client(federation, model, run.params.audit.min_subjects),
        curve=tuple(curve.points),
        **claims,
    )


def _with_added_records(
    run: Run, grown: Version, excluded: list[Request], federation: Federation, state_store: StateStore
) -> Model | None:
    """None if the version's sums are not those of the older records under today's params and requests."""
    params, stored = run.params, StateStore(run.workspace.state_folder(grown.token))
    if not (is_closed_form(params) and solver_for(params).subtracts and stored.has(Statistics.name)):
        return None
    is_same = as_trained(params, grown.params) == params and {*grown.excludes} == {request.id for request in excluded}
    if not (is_same and [grown.ingestion] == [*run.sites.manifest.ingestion.grown_from[-1:]]):
        return None
    try:
        model = solver_for(params).solve(federation, stored.copy_to(state_store.folder))
        solver_for(params).check(federation.metered(), state_store, model, sorted(federation.traffic.contacted))
    except CheckFailed:
        return None
    return model


def _claims_of_training(run: Run, records: int) -> dict[str, Any]:
    statement = "Trained from scratch, without the records of any request filed before it."
    guarantee = Guarantee(GuaranteeKind.EXACT, statement, {"records": records})
    warning = lost_suppression(run.ledger.snapshot())
    return {
        "guarantee": guarantee.on_backbone(run.params.pretrained),
        "verdict": Verdict.INCONCLUSIVE if warning else Verdict.PASS,
        "reasons": (warning,) if warning else (),
    }


def _claims_of_a_checkpoint(erased: list[Request]) -> dict[str, Any]:
    statement = "A pretrained model, as it came. Rescind does not know what it was trained on."
    ids = id_ranges(request.id for request in erased)
    warning = f"Nothing shows whether it has seen the records of {ids}, which are purged."
    return {
        "guarantee": Guarantee(GuaranteeKind.EMPIRICAL, statement),
        "verdict": Verdict.INCONCLUSIVE if erased else Verdict.PASS,
        "reasons": (warning,) if erased else (),
    }


def _drawn_splits(run: Run) -> list[str]:
    fractions = vars(run.params.data.splits)
    return [
        f"The {split} split was drawn from the source. The pretrained model may have seen those records, and they "
        "cannot be unlearned. Give a split column, with train for all that it has seen."
        for split in run.sites.manifest.ingestion.drawn_splits
        if fractions[split]
    ]
