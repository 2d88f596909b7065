"""A new model on its way to becoming a registered version."""

import secrets
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import asdict
from typing import Any

from ...algorithms.core.model import Model
from ...backends.ledger.ledger import now
from ...backends.predictor import Predictor
from ...domain.params import Params
from ...domain.params.parser import as_values
from ...domain.progress import progress
from ...domain.requests import RequestState
from ...domain.versions import Status, Version
from ..context import Run, code_version, step


def new_token() -> str:
    return secrets.token_hex(8)


def draft_version(run: Run, token: str, model: Model, params: Params, **facts: Any) -> Version:
    """Saves the model under the token. The version has no number until it is registered."""
    Predictor(model, asdict(params.data.columns)).save(run.workspace.model_folder(token))
    return Version(
        number=0,
        status=Status.CHALLENGER,
        created=now(),
        token=token,
        params=as_values(params),
        code_version=code_version(),
        model_digest=model.digest,
        ingestion=run.shards.manifest.ingestion.id,
        data_before=run.shards.digest,
        **facts,
    )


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
        if superseded := ledger.holder_of(Status.CHALLENGER):
            ledger.set_status(superseded, Status.ARCHIVED)
        ledger.add_version(version)
        by_count, made_for, detail = defaultdict(list), set(version.requests), {"version": version.number}
        for request in ledger.requests(RequestState.OPEN, RequestState.DATA_ERASED):
            if request.id in made_for:
                by_count[records.get(request.id, request.records)].append(request)
        for count, requests in by_count.items():
            ledger.change_requests(requests, "unlearned", detail, model_version=version.number, records=count)
    run.registry.mirror(ledger.versions())
    return version
