"""`rescind status`, `lineage` and `methods`."""

import json
from dataclasses import fields
from datetime import date
from typing import Annotated, Any

import typer

from ..domain.dates import parse_date
from ..domain.errors import InputError, suggest
from ..domain.requests import id_ranges
from ..domain.versions import TRAINED
from .options import AsJson, workspace_of
from .output import complain, say, say_hint, say_json, say_table
from .requests import say_requests, show
from .versions import say_evidence, say_metrics, say_versions, utility_line

_PENDING_SHOWN = 20


def status(context: typer.Context, as_json: AsJson = False) -> None:
    """Show the model versions, and the pending requests by due date."""
    from ..service.status import status

    found = status(workspace_of(context))
    for warning in found["warnings"]:
        complain(warning)
    if as_json:
        return say_json(found)
    say_versions(found["versions"]) if found["versions"] else say_hint("There is no model yet. Run `rescind train`.")
    if (champion := found["champion"]) and champion["metrics"]:
        say("")
        clients = {f"held out at {name}": metrics for name, metrics in champion["by_client"].items()}
        say_metrics(f"version {champion['version']}", {"test records": champion["metrics"], **clients})
    counts = ", ".join(f"{count:,} {state}" for state, count in found["requests"].items() if count)
    say("", f"Requests: {counts or 'none'}.")
    if pending := found["pending"]:
        say_requests(pending[:_PENDING_SHOWN])
    if len(pending) > _PENDING_SHOWN:
        say_hint(f"{len(pending) - _PENDING_SHOWN:,} more are pending; see `rescind request list`.")
    return None


def lineage(
    context: typer.Context,
    which: Annotated[str | None, typer.Argument(metavar="VERSION|REQUEST", help="Such as 2, champion or R1.")] = None,
    on: Annotated[str | None, typer.Option(metavar="YYYY-MM-DD", help="Say which version served on that day.")] = None,
    as_json: AsJson = False,
) -> None:
    """Show where a version came from, or what became of a request."""
    from ..service.lineage import version_lineage, version_number

    if on is not None and which is None:
        return _served_on(context, on, as_json)
    if which is None or on is not None:
        raise InputError("Give a version or a request, or else --on with a date.")
    ledger = workspace_of(context).ledger
    if (number := version_number(ledger, which)) is None:
        return show(context, which, as_json)
    found = version_lineage(ledger, number)
    if as_json:
        return say_json(found)
    keys = ("version", "status", "created", "method", "parent", "removed_records", "data_before", "data_after")
    facts = [(key, found[key]) for key in (*keys, "model_digest", "code_version", "run_id")]
    links = [(key, id_ranges(found[key]) or None) for key in ("requests", "excludes")]
    say_table([], [*facts, *links, ("children", ", ".join(map(str, found["children"])) or None)])
    say("")
    if found["method"] == TRAINED:
        claim = found["guarantee"]
        say(f"{utility_line(found)}.", f"Guarantee: {claim['kind']}. {claim['statement']}", *found["reasons"])
    else:
        say_evidence(found)
    if decisions := [event for event in found["events"] if "by" in event["detail"]]:
        say("")
        rows = [
            (event["at"], event["what"], event["detail"]["who"] or "policy", event["detail"]["reason"])
            for event in decisions
        ]
        say_table(["when", "made", "by", "reason"], rows)
    if found["ancestors"]:
        say("", "Ancestors:")
        say_versions(found["ancestors"])
    return None


def _served_on(context: typer.Context, text: str, as_json: bool) -> None:
    from ..service.lineage import served_on

    if (day := parse_date(text)) > date.today():
        raise InputError(f"{day} is in the future. `rescind status` shows today's champion.")
    rows = served_on(workspace_of(context).ledger, day)
    if as_json:
        return say_json(rows)
    keys = ("version", "from", "until", "method", "guarantee", "status")
    if not rows:
        return say(f"There was no champion on {day}.")
    return say_table([*keys[:-1], "status now"], [[row[key] for key in keys] for row in rows])


def methods(
    name: Annotated[str | None, typer.Argument(help="Show this method's parameters.")] = None, as_json: AsJson = False
) -> None:
    """List the unlearning methods, or show one and its parameters."""
    from ..algorithms.unlearning.registry import AUTO, method_types

    auto = {
        "name": AUTO,
        "guarantee": "exact",
        "summary": "The cheapest method that can pass the gate, then stronger ones, and at last retrain.",
        "contacts": "those of each method that it tries",
    }
    rows: dict[str, dict[str, Any]] = {AUTO: _described(method_types()["retrain"]) | auto}
    rows |= {key: _described(kind) for key, kind in method_types().items()}
    if name is not None and name not in rows:
        raise InputError(f"There is no method {name!r}. {suggest(name, rows)}")
    if as_json:
        return say_json(list(rows.values()) if name is None else rows[name])
    if name is None:
        listed = [(key, row["guarantee"], ", ".join(row["tasks"]), row["summary"]) for key, row in rows.items()]
        return say_table(["name", "at best", "tasks", "what it does"], listed)
    row = rows[name]
    say(
        row["summary"],
        f"At best: {row['guarantee']}. Tasks: {', '.join(row['tasks'])}.",
        f"Requests: {', '.join(row['requests'])}. Goals: {', '.join(row['goals'])}.",
        f"Clients that take part: {row['contacts']}.",
        "",
    )
    settings = [
        (f"methods.{name}.{key}", json.dumps(param["default"]).strip('"'), param["description"])
        for key, param in row["params"].items()
    ]
    if name == AUTO:
        return say("erase.candidates lists the empirical methods that it may try.")
    return say_table(["parameter", "default", ""], settings) if settings else say("It has no parameters.")


def _described(kind: Any) -> dict[str, Any]:
    from ..domain.params.parser import as_values

    defaults = as_values(kind.config_type())
    return {
        "name": kind.name,
        "guarantee": kind.guarantee.value,
        "summary": kind.summary,
        "tasks": list(kind.tasks),
        "requests": list(kind.kinds),
        "goals": list(kind.goals),
        "contacts": kind.contacts,
        "params": {
            item.name: {"default": defaults[item.name], "description": item.metadata.get("description", "")}
            for item in fields(kind.config_type)
        },
    }
