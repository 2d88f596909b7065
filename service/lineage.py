"""What the ledger says about requests and versions, as JSON values."""

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import asdict
from datetime import date, datetime
from itertools import zip_longest
from typing import Any

from ..backends.ledger import Ledger
from ..backends.params_file import read_params
from ..backends.workspace import Workspace
from ..domain.errors import InputError
from ..domain.params import Params
from ..domain.requests import PENDING_STATES, Request, RequestState, id_ranges
from ..domain.triggers import trigger
from ..domain.versions import Status, Version
from .aliases import moved_aliases
from .deadlines import late
from .near_misses import hint_lines, hints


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


def served_on(ledger: Ledger, day: date) -> list[dict[str, Any]]:
    """Each version that was the champion for some of that day, in local time. `until` is None while it still is."""
    versions = {version.number: version for version in ledger.versions()}
    promotions = ledger.promotions()
    return [
        {**_version_row(versions[number]), "from": start, "until": following and following[1]}
        for (number, start), following in zip_longest(promotions, promotions[1:])
        if local_day(start) <= day and (following is None or day <= local_day(following[1]))
    ]


def local_day(moment: str) -> date:
    return datetime.fromisoformat(moment).astimezone().date()


def comparison_due(ledger: Ledger, params: Params) -> str | None:
    """The rule by which the champion should now be compared with retraining. Once for each champion."""
    champion, versions = ledger.holder_of(Status.CHAMPION), {one.number: one for one in ledger.versions()}
    if champion is None or champion.is_imported or ledger.holder_of(Status.CHALLENGER):
        return None
    if any(comparison.version == champion.number for comparison in ledger.comparisons()):
        return None
    return trigger(champion, versions, params.compare)


def has_work(workspace: Workspace, overrides: Mapping[str, Any] | None = None) -> bool:
    """For `erase`."""
    waiting = workspace.ledger.requests(RequestState.OPEN, RequestState.DATA_ERASED)
    return bool(waiting or comparison_due(workspace.ledger, read_params(workspace.params_file, overrides)))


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
        "warnings": [*moved_aliases(workspace), *_backlog(workspace, pending), *hint_lines(hints(workspace.ledger))],
    }


def _backlog(workspace: Workspace, pending: list[Request]) -> Iterator[str]:
    if unreadable := len(list(workspace.unreadable_requests.glob("*"))):
        yield f"Files from the inbox that filed no request: {unreadable}. See {workspace.unreadable_requests}."
    try:
        schedule, now = read_params(workspace.params_file).schedule, datetime.now()
    except InputError as fault:
        yield f"No run can start: {fault}"
        return
    if ids := id_ranges(request.id for request in late(pending, schedule, now)):
        when = schedule.next_run(now).isoformat(" ", "minutes")
        yield f"The next scheduled run, at {when}, is after the due date of {ids}. Run `rescind erase` before then."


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
        "goal": request.goal.value,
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
        "goal": version.goal.value,
        "requests": list(version.requests),
        "metric": utility["metric"],
        "test": utility["test"],
        "created": version.created,
    }
