"""Train a model from scratch, without any record that a request suppresses."""

import time
from dataclasses import asdict

from ..algorithms.archive import Archive
from ..algorithms.audit.measuring import measure_utility
from ..algorithms.federation.scope import Scope
from ..algorithms.training import train
from ..algorithms.unlearning.registry import keepers_for
from ..domain.gate import Verdict
from ..domain.guarantees import Guarantee, GuaranteeKind
from ..domain.progress import progress
from ..domain.requests import RequestState
from ..domain.versions import TRAINED, Status, Version
from .run import Run
from .step import step
from .versions import draft_version, new_token


@step
def train_model(run: Run) -> Version:
    suppressed = [request for request in run.ledger.requests() if request.suppresses]
    progress.info("Starting the clients")
    federation = run.federation.within(Scope(absent=frozenset(request.selector for request in suppressed)))
    progress.info("Training on %s records of %d clients", f"{federation.count():,}", len(federation.clients()))
    token, metered, started = new_token(), federation.metered(), time.perf_counter()
    model = train(metered, run.params, Archive(run.workspace.archive_folder(token)), keepers_for(run.params))
    seconds = time.perf_counter() - started
    progress.info("Measuring utility")
    statement = "Trained from scratch, without the records of any request filed before it."
    return draft_version(
        run,
        token,
        model,
        run.params,
        parent=None,
        method=TRAINED,
        guarantee=Guarantee(GuaranteeKind.EXACT, statement, {"records": federation.count()}),
        verdict=Verdict.PASS,
        reasons=(),
        requests=tuple(request.id for request in suppressed if request.state is RequestState.DATA_ERASED),
        excludes=tuple(request.id for request in suppressed),
        data_after=run.shards.digest,
        audit={"utility": asdict(measure_utility(federation, model))},
        seconds=seconds,
        bytes=metered.traffic.bytes,
        clients_contacted=len(metered.traffic.contacted),
        warnings=tuple(model.task.doubts(run.params)),
        promotes_itself=run.params.erase.promotion == "auto" or run.ledger.holder_of(Status.CHAMPION) is None,
    )
