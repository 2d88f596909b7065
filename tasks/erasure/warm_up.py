"""Do what the first erasure would otherwise wait for. It changes nothing."""

from importlib import import_module

from ...algorithms.evaluation.by_client import metrics_by_client
from ...algorithms.evaluation.metrics import measure_utility
from ...algorithms.evaluation.sample import sampled
from ...algorithms.federation.scope import Scope
from ...domain.sites import Role
from ..context import Run


def warm_up(run: Run) -> None:
    import_module("great_expectations")
    if (version := run.ledger.snapshot().newest_live) is None or run.workspace.role is not Role.WHOLE:
        return
    run.registry.aliases()
    federation = run.federation.within(Scope(frozenset(+run.sites.match(run.ledger.snapshot().blocked).records)))
    if version.trained_with.model.head == "kernel":
        measure_utility(sample := sampled(federation), model := run.model_of(version))
        metrics_by_client(sample, model, run.params.audit.min_subjects)
