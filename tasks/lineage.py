"""What the ledger says about requests and versions, as JSON values."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import asdict
from datetime import date
from typing import Any

from ..backends.ledger import Ledger
from ..backends.workspace import Workspace
from ..domain.requests import PENDING_STATES, Request, RequestState
from ..domain.versions import Status, Version


def request_rows(ledger: Ledger, requests: list[Request] | None = None) -> list[dict[str, Any]]:
    versions = {version.number: version for version in ledger.versions()}
    return [_request_row(request, versions) for request in (ledger.requests() if requests is None else requests)]


def request_lineage(ledger: Ledger, request_id: str) -> dict[str, Any]:
    request = ledger.request(request_id)
    versions = [_version_row(version) for version in ledger.versions() if request.id in _served(version, [request])]
    events = [asdict(event) for event in ledger.events(request)]
    return {**request_rows(ledger, [request])[0], "versions": versions, "events": events}


def version_lineage(ledger: Ledger, number: int) -> dict[str, Any]:
    version, versions = ledger.version(number), {one.number: one for one in ledger.versions()}
    ancestors, parent = [], version.parent
    while parent is not None:
        ancestors.append(_version_row(versions[parent]))
        parent = versions[parent].parent
    return {
        **version.to_json(),
        "requests": _served(version, ledger.requests()),
        "ancestors": ancestors,
        "children": [one.number for one in versions.values() if one.parent == number],
        "events": [asdict(event) for event in ledger.events(version)],
    }


def status(workspace: Workspace) -> dict[str, Any]:
    requests, versions = workspace.ledger.requests(), workspace.ledger.versions()
    holders = {version.status: _version_row(version) for version in versions}
    pending = sorted((request for request in requests if request.state in PENDING_STATES), key=lambda one: one.due)
    states = Counter(request.state for request in requests)
    return {
        "workspace": str(workspace.root),
        "champion": holders.get(Status.CHAMPION),
        "challenger": holders.get(Status.CHALLENGER),
        "versions": [_version_row(version) for version in versions],
        "requests": {state.value: states[state] for state in RequestState},
        "pending": request_rows(workspace.ledger, pending),
    }


def _served(version: Version, requests: list[Request]) -> list[str]:
    """Those that it was made for, and those that its promotion closed."""
    made_for = set(version.requests)
    return [one.id for one in requests if one.id in made_for or one.model_version == version.number]


def _request_row(request: Request, versions: Mapping[int, Version]) -> dict[str, Any]:
    version = versions.get(request.model_version or 0)
    dates = {name: getattr(request, name) for name in ("received", "due", "data_erased_on", "closed_on")}
    return {
        "id": request.id,
        "kind": request.kind.value,
        "shown": request.shown,
        "keyword": request.selector.key if request.selector.keyword else None,
        "state": request.state.value,
        "regime": request.regime.value,
        **{name: day and day.isoformat() for name, day in dates.items()},
        "extended": request.extended,
        "overdue": request.state in PENDING_STATES and request.due < date.today(),
        "records": request.records,
        "method": version and version.method,
        "guarantee": version and version.guarantee.kind.value,
        "model_version": request.model_version,
        "note": request.note,
    }


def _version_row(version: Version) -> dict[str, Any]:
    utility = version.audit["utility"]
    return {
        "version": version.number,
        "status": version.status.value,
        "parent": version.parent,
        "method": version.method,
        "guarantee": version.guarantee.kind.value,
        "verdict": version.verdict.value,
        "requests": list(version.requests),
        "metric": utility["metric"],
        "test": utility["test"],
        "created": version.created,
    }
