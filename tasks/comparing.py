"""Compare methods with retraining, and log the result as nested MLflow runs."""

from collections.abc import Sequence
from dataclasses import asdict, replace

from ..algorithms.comparison import compare
from ..algorithms.federation.scope import Scope
from ..algorithms.unlearning.registry import prepared_methods
from ..backends.tracking.store import Store
from ..domain.comparisons import FIGURES, Row
from ..domain.params.parsing import as_values
from ..domain.progress import progress
from ..domain.requests import Selector
from .run import Run
from .step import step


def suitable_methods(run: Run, selectors: Sequence[Selector]) -> list[str]:
    kinds = {selector.kind for selector in selectors}
    return [method.name for method in prepared_methods(run.params) if kinds <= set(method.kinds)]


@step
def compare_for_seed(run: Run, selectors: Sequence[Selector], methods: Sequence[str], seed: int) -> list[Row]:
    """The seed keys training only: the splits and clients are the workspace's."""
    progress.info("Seed %d", seed)
    suppressed = frozenset(request.selector for request in run.ledger.requests() if request.suppresses)
    federation = run.federation.within(Scope(suppressed - set(selectors), frozenset(selectors)))
    return compare(federation, replace(run.params, seed=seed), methods, run.workspace.scratch)


@step
def log_comparison(run: Run, selectors: Sequence[Selector], by_seed: dict[int, list[Row]], means: list[Row]) -> None:
    """One run for the comparison, one below it for each method, and one below that for each seed."""
    store = Store(run.workspace)

    def log(name: str, row: Row, parent: str, params: dict[str, object]) -> str:
        tags = {
            f"rescind.{key}": str(value) for key in ("guarantee", "verdict", "note") if (value := getattr(row, key))
        }
        figures = {key: getattr(row, key) for key in FIGURES}
        run_id = store.log_run(name, {"method": row.method, **params}, figures, {"mlflow.parentRunId": parent, **tags})
        store.client.set_terminated(run_id)
        return run_id

    kinds = ",".join(sorted({selector.kind for selector in selectors}))
    top = store.log_run(
        "compare", as_values(run.params), {}, {"rescind.kinds": kinds, "rescind.data": run.shards.digest}
    )
    for place, mean in enumerate(means):
        method_run = log(mean.method, mean, top, {"seeds": len(by_seed)})
        for seed, rows in by_seed.items():
            log(f"{mean.method}, seed {seed}", rows[place], method_run, {"seed": seed})
    store.client.log_dict(top, {"rows": list(map(asdict, means))}, "comparison.json")
    store.client.set_terminated(top)
