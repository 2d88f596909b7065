"""Plan a certified erasure before any request: rounds, noise, accuracy and cost. Changes no model and no data."""

from collections.abc import Mapping
from typing import Any, Literal

from prefect import flow

from ..algorithms.certification.planner import refuse_unplannable
from ..backends.params_file import read_params
from ..backends.workspace import Workspace
from ..domain.errors import InputError
from ..domain.plans import Plan
from ..tasks.comparison.plan import plan_erasure
from ..tasks.context import Run
from ..tasks.data.ingest import check_fits_stored_data
from .services import Folder, services


def plan(folder: Folder, share: float = 0.001, method: str = "r2d", overrides: Mapping[str, Any] | None = None) -> Plan:
    """`share` is of the training records, and counts all that are erased between two retrainings."""
    workspace = Workspace.open(folder)
    params = read_params(workspace.params_file, overrides)
    check_fits_stored_data(workspace, params, any_seed=True)
    if method not in ("r2d", "d2d"):
        raise InputError(f"A plan is for r2d or d2d, not {method!r}.")
    refuse_unplannable(params, share)
    with services(folder, overrides) as root:
        return plan_flow(root, share, method, dict(overrides or {}))


@flow(name="plan", persist_result=False)
def plan_flow(
    workspace: str, share: float, method: Literal["r2d", "d2d"] = "r2d", overrides: dict[str, Any] | None = None
) -> Plan:
    with Run.open(workspace, overrides) as run:
        return plan_erasure(run, share, method)
