"""Compare unlearning methods with the original model and with retraining. Changes no champion and no data."""

from collections.abc import Mapping, Sequence
from typing import Any

from prefect import flow

from ..algorithms.unlearning.registry import AUTO, configured
from ..backends.params_file import read_params
from ..backends.prefect.story import leave_summary
from ..backends.workspace import Workspace
from ..domain.comparisons import ORIGINAL, Row
from ..domain.errors import InputError
from ..domain.goals import Goal
from ..domain.manifest import Manifest
from ..domain.requests import RequestKind, RequestState, Selector
from ..domain.versions import Version
from ..reports.figures import number
from ..service.requests import check_goal, selector_for
from ..service.status import comparison_due
from ..tasks.comparison.compare import compare_for_seed, log_comparison, suitable_methods, summarise
from ..tasks.comparison.triggered import emit_due, offer_retrained
from ..tasks.context import Run
from ..tasks.data.ingest import check_fits_stored_data
from ..tasks.purge.verify import refuse_if_data_is_back
from ..tasks.release.finish import finish_release
from ..tasks.release.summary import summarise_run
from .services import Folder, services


def compare(
    folder: Folder,
    targets: Sequence[tuple[str, str]] = (),
    methods: Sequence[str] | None = None,
    seeds: int = 3,
    overrides: Mapping[str, Any] | None = None,
    goal: str | None = None,
) -> list[Row]:
    """`targets` are (kind, value) pairs to forget, by default the open requests. Returns means over the seeds."""
    workspace = Workspace.open(folder)
    params, manifest = read_params(workspace.params_file, overrides), Manifest.read(workspace.shards)
    check_fits_stored_data(workspace, params, any_seed=True)
    if seeds < 1:
        raise InputError(f"A comparison needs at least 1 seed, not {seeds}.")
    for name in set(methods or ()) - {ORIGINAL}:
        if name == AUTO:
            raise InputError("auto only chooses among the other methods. Name those.")
        configured(name, params)
    selectors = [selector_for(workspace, manifest, RequestKind(kind), value)[0] for kind, value in targets]
    opened = [] if selectors else workspace.ledger.requests(RequestState.OPEN)
    if not selectors and not opened:
        raise InputError("No request is open. Say what to forget, with --subject, --client, --class or --record.")
    goals = {Goal(goal)} if goal else {request.goal for request in opened} or {Goal.MATCH_RETRAIN}
    if len(goals) > 1:
        raise InputError("The open requests differ in their goal. Say which to compare for, with --goal.")
    selectors, aim = selectors or [request.selector for request in opened], goals.pop()
    for selector in selectors:
        check_goal(selector.kind, aim)
    with services(folder, overrides) as root:
        names = None if methods is None else list(methods)
        return compare_flow(root, selectors, names, seeds, dict(overrides or {}), aim)


@flow(name="compare", flow_run_name="Compare methods with retraining", persist_result=False)
def compare_flow(
    workspace: str,
    selectors: list[Selector],
    methods: list[str] | None = None,
    seeds: int = 3,
    overrides: dict[str, Any] | None = None,
    goal: Goal = Goal.MATCH_RETRAIN,
) -> list[Row]:
    """Takes pseudonyms, because Prefect stores a flow's parameters."""
    with Run.open(workspace, overrides) as run:
        names, first = suitable_methods(run, selectors, goal) if methods is None else methods, run.params.seed
        by_seed = {seed: compare_for_seed(run, selectors, names, goal, seed) for seed in range(first, first + seeds)}
        comparison = summarise(run, selectors, goal, by_seed)
        log_comparison(run, comparison, by_seed)
        leave_summary(
            "Comparison",
            {row.method: f"verdict {row.verdict or 'none'}, test {number(row.test)}" for row in comparison.rows},
        )
        return list(comparison.rows)


def compare_if_due(folder: Folder) -> Version | None:
    """If a rule in the `compare` params is met, retrain and return the new challenger."""
    workspace = Workspace.open(folder)
    if (trigger := comparison_due(workspace.ledger, read_params(workspace.params_file))) is None:
        return None
    with services(folder) as root:
        emit_due(workspace, trigger)
        return triggered_compare_flow(root)


@flow(name="triggered compare", flow_run_name="Compare the champion with retraining", persist_result=False)
def triggered_compare_flow(workspace: str, overrides: dict[str, Any] | None = None) -> Version | None:
    with Run.open(workspace, overrides) as run:
        champion, trigger = run.ledger.snapshot().champion, comparison_due(run.ledger, run.params)
        if champion is None or trigger is None:
            return None
        refuse_if_data_is_back(run)
        version = offer_retrained(run, champion, trigger)
        finish_release(run, f"Offer version {version.number}", version.number)
        summarise_run("Comparison with retraining", version)
        return version
