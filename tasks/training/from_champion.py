"""Go on training the champion, once records have been added."""

import time
from dataclasses import asdict

from ...algorithms.core.state_store import StateStore
from ...algorithms.evaluation.by_client import metrics_by_client
from ...algorithms.evaluation.metrics import measure_utility
from ...algorithms.federation.fedavg import fedavg_loop
from ...algorithms.federation.local_sgd import LocalTrainingConfig
from ...algorithms.federation.operations import operation
from ...algorithms.federation.scope import Part, Scope
from ...algorithms.federation.site import Site
from ...algorithms.models.closed_form import is_closed_form
from ...algorithms.unlearning.registry import hooks_for
from ...domain import schema
from ...domain.gate import Verdict
from ...domain.guarantees import Guarantee, GuaranteeKind
from ...domain.metrics import training_shortfall
from ...domain.params import Params
from ...domain.params.parser import parse
from ...domain.params.timing import as_trained
from ...domain.progress import progress
from ...domain.sites import OperationKind
from ...domain.suppression import lost_suppression
from ...domain.versions import TRAINED, Version
from ..context import Run, step, tell
from ..release.register import draft_version, new_token

_MAY_RELEARN = "Further training can bring back what an empirical erasure removed, and no record is left to test that."


@step
def why_start_afresh(run: Run, champion: Version) -> str | None:
    params = as_trained(run.params, champion.params)
    if is_closed_form(params):
        return "it is solved in closed form"
    if params.certification.enabled:
        return "its certificates cover one training on fixed data"
    if champion.ingestion not in run.sites.manifest.ingestion.grown_from:
        return "the data was split again since it was trained"
    if classes := run.model_of(champion).task.classes:
        federation = run.federation.within(_unblocked(run))
        if any(federation.run(_has_other_labels, classes=classes).values()):
            return "the data has a class that it lacks"
    return None


@step
def continue_training(run: Run, champion: Version, rounds: int | None) -> Version:
    """Train on under the champion's forget lock, and without any record under a request."""
    params, token = as_trained(run.params, champion.params), new_token()
    start, federation = run.model_of(champion), run.federation.within(_unblocked(run))
    rounds = max(1, params.federation.rounds // 3) if rounds is None else rounds
    progress.info("Training version %d for %d more rounds", champion.number, rounds)
    metered, started = federation.metered(), time.perf_counter()
    resumption = run.resumption(params, federation.scope)
    model = resumption.run(fedavg_loop(metered, LocalTrainingConfig.of(params, start.task)), start, rounds)
    seconds = time.perf_counter() - started

    tell(f"Trained version {champion.number} on for {rounds} rounds, in {seconds:.1f} s.")
    snapshot = run.ledger.snapshot()
    # A request that was refused since then no longer keeps its records out.
    unlearned = [
        request for request in snapshot.requests if request.id in champion.excludes and request.blocks_training
    ]
    # The records of requests that it has yet to unlearn are still part of it.
    learned = run.federation.within(Scope(frozenset(request.selector for request in unlearned)))
    state_store = StateStore(run.workspace.state_folder(champion.token)).copy_to(run.workspace.state_folder(token))
    for hook in hooks_for(parse(Params, champion.params)):
        if state_store.has(hook.name):
            hook.after_training(state_store, learned, model)

    before, after = measure_utility(federation, start), measure_utility(federation, model)
    warnings = [lost] if (lost := lost_suppression(snapshot)) else []
    warnings += filter(None, [training_shortfall(params.gate, before, after)])
    if champion.verdict is not Verdict.PASS:
        warnings.append(f"It goes on from version {champion.number}, whose evidence was inconclusive.")
    kind = champion.guarantee.kind
    statement = f"Training went on from version {champion.number}, whose guarantee it keeps, without requested records."
    return draft_version(
        run,
        token,
        model,
        params,
        parent=champion.number,
        method=TRAINED,
        guarantee=Guarantee(kind, statement, {"records": federation.count(), "rounds": rounds}),
        verdict=Verdict.INCONCLUSIVE if warnings else Verdict.PASS,
        reasons=tuple(warnings),
        requests=(),
        excludes=tuple(request.id for request in unlearned),
        data_after=run.data_digest,
        training_records=learned.count(),
        audit={"utility": asdict(after)},
        seconds=seconds,
        bytes=metered.traffic.bytes,
        clients_contacted=len(metered.traffic.contacted),
        warnings=(*(() if kind is GuaranteeKind.EXACT else (_MAY_RELEARN,)), *resumption.warnings),
        by_client=metrics_by_client(federation, model, params.audit.min_subjects),
        kept_state=champion.kept_state,
        state_ends=champion.state_ends,
    )


def _unblocked(run: Run) -> Scope:
    return Scope(run.ledger.snapshot().blocked)


@operation(OperationKind.COUNTS)
def _has_other_labels(site: Site, classes: tuple[str | None, ...]) -> bool:
    chunks = site.chunks(Part.RETAINED, [schema.LABEL])
    return any(set(rows[schema.LABEL].to_pylist()) - set(classes) for rows in chunks)
