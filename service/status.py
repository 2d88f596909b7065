"""Where a workspace stands, and what is left to do in it."""

import json
from collections import Counter
from collections.abc import Iterator, Mapping
from datetime import date, datetime
from typing import Any

from ..backends.ledger import Ledger
from ..backends.params_file import read_params
from ..backends.workspace import Workspace
from ..domain import schema
from ..domain.errors import InputError
from ..domain.lifecycle import Action, allowed_actions
from ..domain.manifest import Manifest
from ..domain.params import Params
from ..domain.requests import PENDING_STATES, Request, RequestState, id_ranges
from ..domain.triggers import trigger
from .aliases import made_in_mlflow, moved_aliases
from .deadlines import late
from .endpoints import stale_endpoints
from .failures import failure_warnings
from .inbox import waiting_files
from .lineage import request_rows, version_row
from .near_misses import hint_lines, hints
from .near_spellings import near_spelling_lines
from .sites import site_warnings


def status(workspace: Workspace) -> dict[str, Any]:
    snapshot = workspace.ledger.snapshot()
    pending = sorted(snapshot.in_state(*PENDING_STATES), key=lambda request: request.due)
    states = Counter(request.state for request in snapshot.requests)
    return {
        "workspace": str(workspace.root),
        "champion": snapshot.champion and version_row(snapshot.champion),
        "challenger": snapshot.challenger and version_row(snapshot.challenger),
        "versions": list(map(version_row, snapshot.versions.values())),
        "requests": {state.value: states[state] for state in RequestState},
        "pending": request_rows(workspace.ledger, pending),
        "warnings": [
            *moved_aliases(workspace),
            *made_in_mlflow(workspace),
            *site_warnings(workspace),
            *failure_warnings(workspace.ledger, pending),
            *_backlog(workspace, pending),
            *hint_lines(hints(workspace.ledger)),
            *near_spelling_lines(workspace.ledger),
        ],
    }


def data_summary(workspace: Workspace) -> dict[str, Any]:
    """The stored data's counts and roles, with warnings about what the source lacked."""
    from ..backends.sites import Sites

    counts = json.loads((workspace.root / "metrics" / "validation.json").read_text())
    roles, warnings = Manifest.read(workspace.shards).ingestion.roles, []
    if schema.SUBJECT not in roles:
        warnings.append(
            "There is no subject column, so each record counts as its own person. "
            "If a column names people, make the workspace again with --set data.columns.subject=NAME."
        )
    columns = Sites.open(workspace).stores[0].column_names()
    prefixes = schema.FEATURE_PREFIX, schema.TEXT_PREFIX
    features = [name.partition(":")[2] for name in columns if name.startswith(prefixes)]
    return {"workspace": str(workspace.root), **counts, "roles": roles, "features": features, "warnings": warnings}


def next_step(ledger: Ledger) -> str | None:
    """What a person must do before the purged requests can close, as commands."""
    snapshot = ledger.snapshot()
    if challenger := snapshot.challenger:
        actions, number = allowed_actions(challenger, snapshot, date.today()), challenger.number
        if {Action.PROMOTE, Action.PROMOTE_WITH_REASON} & set(actions):
            reason = " --reason TEXT" * (Action.PROMOTE_WITH_REASON in actions)
            return f"`rescind review`, then `rescind promote {number}{reason}` or `rescind reject {number}`"
    elif not snapshot.in_state(RequestState.DATA_ERASED):
        return None
    if snapshot.champion and snapshot.champion.is_imported:
        setting = "model.checkpoint" if snapshot.champion.trained_with.model.checkpoint else "model.backbone"
        return f"set {setting} to a model that has not seen those records, and run `rescind train`"
    return "`rescind erase`, which will retrain the model from scratch"


def comparison_due(ledger: Ledger, params: Params) -> str | None:
    """The rule by which the champion should now be compared with retraining. That happens once for each champion."""
    snapshot = ledger.snapshot()
    if (champion := snapshot.champion) is None or champion.is_imported or snapshot.challenger:
        return None
    if any(comparison.version == champion.number for comparison in ledger.comparisons()):
        return None
    return trigger(champion, snapshot.versions, params.compare)


def has_work(workspace: Workspace, overrides: Mapping[str, Any] | None = None) -> bool:
    """Whether `erase` has a request to serve or a comparison to run."""
    waiting = workspace.ledger.requests(RequestState.OPEN, RequestState.DATA_ERASED)
    return bool(waiting or comparison_due(workspace.ledger, read_params(workspace.params_file, overrides)))


def _backlog(workspace: Workspace, pending: list[Request]) -> Iterator[str]:
    if waiting := waiting_files(workspace):
        yield (
            f"Files that wait in {workspace.inbox}, and whose deadlines are running: {waiting}. "
            "`rescind serve` reads them, or file each with `rescind request import`."
        )
    if ids := id_ranges(request.id for request in workspace.ledger.requests(RequestState.UNMATCHED)):
        yield f"No stored record matched {ids}. `rescind receipt show ID` gives the signed answer to send."
    if unreadable := len(list(workspace.unreadable_requests.glob("*"))):
        yield f"Files from the inbox that filed no request: {unreadable}. See {workspace.unreadable_requests}."
    try:
        params, now = read_params(workspace.params_file), datetime.now()
    except InputError as error:
        yield f"No run can start: {error}"
        return
    yield from stale_endpoints(workspace.ledger, params.registry.endpoints)
    if ids := id_ranges(request.id for request in late(pending, params.schedule, now)):
        when = params.schedule.next_run(now).isoformat(" ", "minutes")
        yield f"The next scheduled run, at {when}, is after the due date of {ids}. Run `rescind erase` before then."
