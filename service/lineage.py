"""What the ledger says about requests and versions, as JSON values."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict
from datetime import date, datetime
from itertools import zip_longest
from typing import Any

from ..backends.ledger import Ledger
from ..domain.errors import InputError
from ..domain.requests import PENDING_STATES, Request
from ..domain.versions import Version


def request_rows(ledger: Ledger, requests: list[Request] | None = None) -> list[dict[str, Any]]:
    versions = {version.number: version for version in ledger.versions()}
    return [_request_row(request, versions) for request in (ledger.requests() if requests is None else requests)]


def request_lineage(ledger: Ledger, request_id: str) -> dict[str, Any]:
    request = ledger.request(request_id)
    versions = [version_row(version) for version in ledger.versions() if request.id in _served(version, [request])]
    events = [asdict(event) for event in ledger.events(request)]
    return {**request_rows(ledger, [request])[0], "versions": versions, "events": events}


def version_lineage(ledger: Ledger, number: int) -> dict[str, Any]:
    version, snapshot = ledger.version(number), ledger.snapshot()
    return {
        **version.shown(),
        "requests": _served(version, snapshot.requests),
        "ancestors": list(map(version_row, snapshot.ancestry(version)[1:])),
        "children": [child.number for child in snapshot.versions.values() if child.parent == number],
        "events": [asdict(event) for event in ledger.events(version)],
    }


def served_on(ledger: Ledger, day: date) -> list[dict[str, Any]]:
    """Each version that was the champion for some of that day, in local time. `until` is None while it still is."""
    versions = {version.number: version for version in ledger.versions()}
    promotions = ledger.promotions()
    return [
        {**version_row(versions[number]), "from": start, "until": following and following[1]}
        for (number, start), following in zip_longest(promotions, promotions[1:])
        if local_day(start) <= day and (following is None or day <= local_day(following[1]))
    ]


def local_day(moment: str) -> date:
    return datetime.fromisoformat(moment).astimezone().date()


def version_number(ledger: Ledger, name: str) -> int | None:
    """The version that `2`, `v2`, `champion` or `challenger` means. None if the name is none of those."""
    snapshot = ledger.snapshot()
    live = {"champion": snapshot.champion, "challenger": snapshot.challenger}
    if name not in live:
        return int(digits) if (digits := name.removeprefix("v")).isdecimal() else None
    if (version := live[name]) is None:
        raise InputError(f"There is no {name}.")
    return version.number


def _served(version: Version, requests: Sequence[Request]) -> list[str]:
    """The requests that the version was made for, and those that its promotion closed."""
    made_for = set(version.requests)
    return [request.id for request in requests if request.id in made_for or request.model_version == version.number]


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
        "reference": request.reference,
        "note": request.note,
    }


def version_row(version: Version) -> dict[str, Any]:
    utility = version.audit["utility"]
    return {
        "version": version.number,
        "status": version.status.value,
        "parent": version.parent,
        "method": version.method,
        "guarantee": version.guarantee.kind.value,
        "verdict": version.shown_verdict,
        "goal": version.goal.value,
        "requests": list(version.requests),
        "metric": utility["metric"],
        "test": utility["test"],
        "gate_metric": version.params["gate"].get("metric") or utility["metric"],
        "metrics": utility.get("metrics", {}).get("test", {}),
        "by_client": version.by_client,
        "created": version.created,
    }
