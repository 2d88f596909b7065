"""A new model on its way to becoming a registered version."""

import secrets
from collections.abc import Mapping
from dataclasses import asdict, replace
from typing import Any

from ...algorithms.core.model import Model
from ...backends.ledger.ledger import now
from ...backends.predictor import Predictor
from ...domain.guarantees import GuaranteeKind
from ...domain.lifecycle import Transition, promotes_itself
from ...domain.params import Params
from ...domain.params.parser import as_values
from ...domain.progress import progress
from ...domain.requests import PENDING_STATES
from ...domain.versions import Status, Version
from ..context import Run, code_version, step, tell
from .caveats import ingestion_caveats


def new_token() -> str:
    return secrets.token_hex(8)


def draft_version(
    run: Run, token: str, model: Model, params: Params, *, is_offer: bool = False, **facts: Any
) -> Version:
    """Saves the model under the token. The version has no number until it is registered."""
    ingestion = run.sites.manifest.ingestion
    predictor = Predictor(replace(model, lock=None), asdict(params.data.columns), ingestion.reading)
    predictor.save(run.workspace.model_folder(token))
    if model.lock:
        model.lock.save(run.workspace.lock_file(token))
    version = Version(
        number=0,
        status=Status.CHALLENGER,
        created=now(),
        token=token,
        params=as_values(params),
        code_version=code_version(),
        model_digest=model.digest,
        sources=model.task.sources,
        ingestion=run.ingestion_id,
        data_before=run.data_digest,
        **facts,
    )
    if version.guarantee.kind is not GuaranteeKind.EMPIRICAL and (caveats := ingestion_caveats(run, version)):
        statement = " ".join([version.guarantee.statement, *caveats])
        version = replace(version, guarantee=replace(version.guarantee, statement=statement))
    needs_no_review = promotes_itself(version, params.erase.promotion, run.ledger.snapshot(), is_offer=is_offer)
    return replace(version, promotes_itself=needs_no_review)


@step
def register(run: Run, draft: Version, records: Mapping[str, int]) -> Version:
    """Make it the challenger. `records` are the counts of the open requests that it serves.

    The ledger's one transaction is the point of no return: before it a crash leaves only files that the next run
    deletes, and after it the next run finishes the erasure.
    """
    progress.info("Registering the model in MLflow")
    ledger = run.ledger
    version = run.registry.register(draft, run.workspace.model_folder(draft.token), ledger.versions())
    with ledger.transaction():
        ledger.add_version(version)
        made_for = set(version.requests)
        served = [request for request in ledger.requests(*PENDING_STATES) if request.id in made_for]
        ledger.move(served, Transition.UNLEARN, {"version": version.number}, records=records, version=version.number)
    run.registry.mirror(ledger.versions())
    tell(f"Registered version {version.number} of {run.registry.name}, made by {version.method}, as the challenger.")
    return version
