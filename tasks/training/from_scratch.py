"""Train a model from scratch, without any record that a request suppresses, or register one that was brought."""

import time
from dataclasses import asdict
from typing import Any

from ...algorithms.core.state_store import StateStore
from ...algorithms.evaluation.metrics import measure_utility
from ...algorithms.federation.scope import Scope
from ...algorithms.training import train
from ...algorithms.unlearning.registry import hooks_for
from ...domain.gate import Verdict
from ...domain.guarantees import Guarantee, GuaranteeKind
from ...domain.progress import progress
from ...domain.requests import ERASED_STATES, Request, RequestState, id_ranges
from ...domain.versions import TRAINED, Status, Version
from ...service.suppression import lost_suppression
from ..context import Run, step
from ..release.register import draft_version, new_token
from .imported_models import refuse_a_checkpoint_that_saw_the_data


@step
def train_model(run: Run) -> Version:
    brought, requests = run.params.imports_model, run.ledger.requests()
    # A pretrained model has seen the records that are still stored, whatever was filed since.
    excluded = [one for one in requests if (one.state in ERASED_STATES if brought else one.blocks_training)]
    refuse_a_checkpoint_that_saw_the_data(run, excluded)
    progress.info("Starting the clients")
    federation = run.federation.within(Scope(absent=frozenset(request.selector for request in excluded)))
    records = federation.count()
    if not brought:
        progress.info("Training on %s records of %d clients", f"{records:,}", len(federation.clients()))
    token, metered, started = new_token(), federation.metered(), time.perf_counter()
    state_store, resumption = (
        StateStore(run.workspace.state_folder(token)),
        run.resumption(run.params, federation.scope),
    )
    model = train(metered, run.params, state_store, hooks_for(run.params), resumption=resumption)
    seconds = time.perf_counter() - started
    progress.info("Measuring utility")
    claims = _claims_of_a_checkpoint(excluded) if brought else _claims_of_training(run, records)
    needs_no_review = run.params.erase.promotion == "auto" or run.ledger.holder_of(Status.CHAMPION) is None
    return draft_version(
        run,
        token,
        model,
        run.params,
        parent=None,
        method=TRAINED,
        requests=tuple(request.id for request in excluded if request.state is RequestState.DATA_ERASED),
        excludes=tuple(request.id for request in excluded),
        data_after=run.shards.digest,
        training_records=records,
        audit={"utility": asdict(measure_utility(federation, model))},
        seconds=seconds,
        bytes=metered.traffic.bytes,
        clients_contacted=len(metered.traffic.contacted),
        warnings=(*model.task.warnings(run.params), *(_drawn_splits(run) if brought else ()), *resumption.warnings),
        promotes_itself=needs_no_review and claims["verdict"] is Verdict.PASS,
        **claims,
    )


def _claims_of_training(run: Run, records: int) -> dict[str, Any]:
    statement = "Trained from scratch, without the records of any request filed before it."
    guarantee = Guarantee(GuaranteeKind.EXACT, statement, {"records": records})
    doubt = lost_suppression(run.ledger)
    return {
        "guarantee": guarantee.on_backbone(run.params.model.backbone),
        "verdict": Verdict.INCONCLUSIVE if doubt else Verdict.PASS,
        "reasons": (doubt,) if doubt else (),
    }


def _claims_of_a_checkpoint(erased: list[Request]) -> dict[str, Any]:
    statement = "A pretrained model, as it came. Rescind does not know what it was trained on."
    doubt = f"Nothing shows whether it has seen the records of {id_ranges(one.id for one in erased)}, which are purged."
    return {
        "guarantee": Guarantee(GuaranteeKind.EMPIRICAL, statement),
        "verdict": Verdict.INCONCLUSIVE if erased else Verdict.PASS,
        "reasons": (doubt,) if erased else (),
    }


def _drawn_splits(run: Run) -> list[str]:
    shares = vars(run.params.data.splits)
    return [
        f"The {split} split was drawn from the source. The pretrained model may have seen those records, and they "
        "cannot be unlearned. Give a split column, with train for all that it has seen."
        for split in run.shards.manifest.ingestion.drawn_splits
        if shares[split]
    ]
