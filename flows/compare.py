"""Compare unlearning methods with the original model and with retraining. Changes no model and no data."""

from collections.abc import Mapping, Sequence
from typing import Any

from prefect import flow

from ..algorithms.unlearning.registry import AUTO, configured
from ..backends.params_file import read_params
from ..backends.workspace import Workspace
from ..domain.comparisons import ORIGINAL, Row, mean_rows
from ..domain.errors import InputError
from ..domain.manifest import Manifest
from ..domain.requests import RequestKind, RequestState, Selector
from ..tasks.comparing import compare_for_seed, log_comparison, suitable_methods
from ..tasks.ingesting import changed_settings
from ..tasks.requests import selector_for
from ..tasks.run import Run
from .services import Folder, services


def compare(
    folder: Folder,
    targets: Sequence[tuple[str, str]] = (),
    methods: Sequence[str] | None = None,
    seeds: int = 3,
    overrides: Mapping[str, Any] | None = None,
) -> list[Row]:
    """`targets` are (kind, value) pairs to forget, by default the open requests. Returns means over the seeds."""
    workspace = Workspace.open(folder)
    params, manifest = read_params(workspace.params_file, overrides), Manifest.read(workspace.shards)
    if changed := changed_settings(workspace, params).keys() - {"seed"}:
        raise InputError(f"A comparison uses the stored data, which was ingested with another {min(changed)}.")
    if seeds < 1:
        raise InputError(f"A comparison needs at least 1 seed, not {seeds}.")
    for name in set(methods or ()) - {ORIGINAL}:
        if name == AUTO:
            raise InputError("auto only chooses among the other methods. Name those.")
        configured(name, params)
    selectors = [selector_for(workspace, manifest, RequestKind(kind), value)[0] for kind, value in targets]
    selectors = selectors or [request.selector for request in workspace.ledger.requests(RequestState.OPEN)]
    if not selectors:
        raise InputError("No request is open. Say what to forget, with --subject, --client, --class or --record.")
    with services(folder, overrides) as root:
        return compare_flow(root, selectors, None if methods is None else list(methods), seeds, dict(overrides or {}))


@flow(name="compare", persist_result=False)
def compare_flow(
    workspace: str,
    selectors: list[Selector],
    methods: list[str] | None = None,
    seeds: int = 3,
    overrides: dict[str, Any] | None = None,
) -> list[Row]:
    """Takes pseudonyms, because Prefect stores a flow's parameters."""
    with Run.open(workspace, overrides) as run:
        names, first = suitable_methods(run, selectors) if methods is None else methods, run.params.seed
        by_seed = {seed: compare_for_seed(run, selectors, names, seed) for seed in range(first, first + seeds)}
        means = mean_rows(list(by_seed.values()))
        log_comparison(run, selectors, by_seed, means)
        return means
