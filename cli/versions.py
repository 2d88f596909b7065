"""How a model version is shown."""

from collections.abc import Mapping, Sequence
from typing import Any

from ..domain.metrics import usual
from ..domain.requests import id_ranges
from .output import cell, complain, counted, say, say_hint, say_table


def say_versions(rows: Sequence[Mapping[str, Any]]) -> None:
    keys = ("version", "status", "parent", "method", "guarantee", "verdict", "test", "requests")
    metric = rows[-1]["gate_metric"]
    shown = [
        {
            **row,
            "test": row["test"] if metric == row["metric"] else row["metrics"].get(metric),
            "requests": id_ranges(row["requests"]) or None,
        }
        for row in rows
    ]
    say_table([metric if key == "test" else key for key in keys], [[row[key] for key in keys] for row in shown])


def say_metrics(heading: str, by_name: Mapping[str, Mapping[str, Any]]) -> None:
    names = list(usual({name: None for metrics in by_name.values() for name in metrics}))
    say_table([heading, *names], [[name, *map(metrics.get, names)] for name, metrics in by_name.items()])


def say_audit(audit: Mapping[str, Any], old: str, new: str) -> None:
    from ..domain.audits import Audit
    from ..reports.disclosure import audit_note

    before, after = audit["utility_before"], audit["utility"]
    parts = {"forget": "forgotten", "unseen": "their unseen", "retain": "retained", "test": "test"}
    rows = [
        [f"{after['metric']} on {name} records", before[part], after[part]]
        for part, name in parts.items()
        if after[part] is not None
    ]
    old_test, new_test = (usual(utility.get("metrics", {}).get("test", {})) for utility in (before, after))
    others = [name for name in new_test if name != after["metric"] and new_test[name] is not None]
    rows += [[f"{name} on test records", old_test.get(name), new_test[name]] for name in others]
    for name, finding in audit["findings"].items():
        rows.append([f"attack AUC: {name}", *(_interval(finding[side]["attack"]) for side in ("before", "after"))])
        if (rates := [finding[side]["tpr_at_1_percent"] for side in ("before", "after")])[1]:
            rows.append(["  caught at 1% false alarms", *(rate and rate["value"] for rate in rates)])
    if backdoor := audit["backdoor"]:
        rows.append(["backdoor success", backdoor["before"]["value"], backdoor["after"]["value"]])
    if both := audit["mia_u"]:
        rows.append(["attack AUC with both versions (a separate risk)", None, _interval(both["attack"])])
    if relearning := audit["relearning"]:
        rows.append(
            ["rounds to relearn", None, "not reached" if relearning["rounds"] is None else relearning["rounds"]]
        )
    if canary := audit["canary"]:
        rows.append(["lower bound on ε, from canaries", None, canary["epsilon"]])
    if rows:
        say_table(["", old, new], rows)
    if note := audit_note(Audit.from_json(audit).disclosure):
        say(note)


def say_attempts(attempts: Sequence[Mapping[str, Any]]) -> None:
    from ..reports.receipt import attempt_line

    say(*(f"  {attempt_line(attempt)}" for attempt in attempts))


def say_offer(version: Mapping[str, Any]) -> None:
    number = version["version"]
    say("", f"A comparison with retraining fell due. {version['attempts'][-1]['why']}")
    say_audit(version["audit"], f"version {version['parent']}", f"version {number} (retrained)")
    say_hint(
        f"Version {number} is the challenger. Next: `rescind review`, then `rescind promote {number}` or `reject`."
    )


def say_evidence(version: Mapping[str, Any]) -> None:
    """The guarantee, the audit and the verdict of a version made by an erasure."""
    if others := [attempt for attempt in version["attempts"] if attempt["method"] != version["method"]]:
        say("Other methods:")
        say_attempts(others)
        say("")
    say_audit(version["audit"], f"version {version['parent']}", f"version {version['version']}")
    clients = counted(version["clients_contacted"], "client")
    figures = {**version["guarantee"], **version["details"]}
    numbers = [f"{key}={value:.4g}" for key, value in figures.items() if type(value) in (int, float)]
    say(
        "",
        f"Goal: {version['goal']}.",
        f"Guarantee: {version['guarantee']['kind']}. {version['guarantee']['statement']}",
        *[f"Evidence: {', '.join(numbers)}."] * bool(numbers),
        f"Verdict: {version['verdict']}.",
        *(f"  {reason}" for reason in version["reasons"]),
        f"Cost: {version['seconds']:.2f} s, {version['bytes']:,} bytes, {clients} contacted.",
    )


def say_trained(version: Mapping[str, Any]) -> None:
    for warning in (*version["warnings"], *version["reasons"]):
        complain(warning)
    say(f"Registered version {version['version']} as {version['status']}; {utility_line(version)}.")


def utility_line(version: Mapping[str, Any]) -> str:
    utility = version["audit"]["utility"]
    line = (
        f"{utility['metric']}: {cell(utility['test'])} on test records, {cell(utility['retain'])} on training records"
    )
    if (metric := version["params"]["gate"].get("metric")) in (None, utility["metric"]):
        return line
    return f"{metric}: {cell(utility['metrics']['test'].get(metric))} on test records; {line}"


def _interval(attack: Mapping[str, float]) -> str:
    return f"{attack['auc']:.2f} ({attack['low']:.2f} to {attack['high']:.2f})"
