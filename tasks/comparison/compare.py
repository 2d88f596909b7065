"""Compare methods with retraining, and log the result as nested MLflow runs."""

from collections.abc import Sequence
from dataclasses import asdict, replace

from ...algorithms.comparison import compare
from ...algorithms.core.task_registry import task_type
from ...algorithms.evaluation.subjects import count_subjects
from ...algorithms.federation.scope import Scope
from ...algorithms.unlearning.registry import prepared_methods
from ...backends.ledger.ledger import now
from ...backends.tracking.failures import reporting_mlflow_errors
from ...backends.tracking.store import Store
from ...domain.comparisons import FIGURES, Comparison, Row, mean_rows
from ...domain.goals import Goal
from ...domain.params.parser import as_values
from ...domain.progress import progress
from ...domain.requests import RequestState, Selector
from ...domain.withholding import screen_row
from ..context import Run, step, tell
from ..data.side_tables import read_proxy


def suitable_methods(run: Run, selectors: Sequence[Selector], goal: Goal) -> list[str]:
    kinds = {selector.kind for selector in selectors}
    return [
        method.name for method in prepared_methods(run.params) if kinds <= set(method.kinds) and goal in method.goals
    ]


@step
def compare_for_seed(
    run: Run, selectors: Sequence[Selector], methods: Sequence[str], goal: Goal, seed: int
) -> list[Row]:
    """The seed keys training only: the splits and clients are the workspace's."""
    progress.info("Seed %d", seed)
    blocked = run.ledger.snapshot().blocked
    federation = run.federation.within(Scope(blocked - set(selectors), frozenset(selectors)))
    params, proxy = replace(run.params, seed=seed), None
    if params.retain.proxy:
        task = task_type(params.task).fit(params, federation.within(Scope(federation.scope.absent)))
        proxy = read_proxy(run, params, task, blocked | set(selectors))
    rows = compare(federation, params, methods, run.workspace.scratch, goal=goal, proxy=proxy)
    tell(f"Compared {', '.join(row.method for row in rows)} on seed {seed}.")
    # If any method calibrates, every row's attack is on half of the subjects.
    counts = count_subjects(federation, goal, seed, calibrated=goal is Goal.MATCH_RETRAIN)
    return [screen_row(row, counts.withheld(params.audit.min_subjects)) for row in rows]


def summarise(run: Run, selectors: Sequence[Selector], goal: Goal, by_seed: dict[int, list[Row]]) -> Comparison:
    filed = {request.selector: request.id for request in run.ledger.requests(RequestState.OPEN, RequestState.HELD)}
    requests = tuple(filed[selector] for selector in dict.fromkeys(selectors)) if filed.keys() >= set(selectors) else ()
    kinds = tuple(sorted({selector.kind.value for selector in selectors}))
    return Comparison(now(), tuple(mean_rows(list(by_seed.values()))), len(by_seed), kinds, goal.value, requests)


@step
@reporting_mlflow_errors()
def log_comparison(run: Run, comparison: Comparison, by_seed: dict[int, list[Row]]) -> None:
    """Log it in the ledger, and in MLflow as a run with one below it for each method, and below that each seed."""
    run.ledger.add_comparison(comparison)
    store = Store(run.workspace)

    def log(name: str, row: Row, parent: str, params: dict[str, object]) -> str:
        tags = {
            f"rescind.{key}": str(value)
            for key in ("method", "guarantee", "verdict", "note")
            if (value := getattr(row, key))
        }
        figures = {key: getattr(row, key) for key in FIGURES} | {"metrics": row.metrics, "clients": row.by_client}
        run_id = store.log_run(name, {"method": row.method, **params}, figures, {"mlflow.parentRunId": parent, **tags})
        store.client.set_terminated(run_id)
        return run_id

    facts = {"kinds": ",".join(comparison.kinds), "goal": comparison.goal, "data": run.data_digest}
    tags = {f"rescind.{key}": value for key, value in (facts | {"trigger": comparison.trigger}).items() if value}
    top, means = store.log_run("compare", as_values(run.params), {}, tags), comparison.rows
    for place, mean in enumerate(means):
        method_run = log(mean.method, mean, top, {"seeds": len(by_seed)})
        for seed, rows in by_seed.items():
            log(f"{mean.method}, seed {seed}", rows[place], method_run, {"seed": seed})
    store.client.log_dict(top, {"rows": list(map(asdict, means))}, "comparison.json")
    store.client.set_terminated(top)
