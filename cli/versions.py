"""How a model version is shown."""

from collections.abc import Mapping, Sequence
from typing import Any

from ..domain.requests import id_ranges
from .output import cell, counted, say, say_table


def say_versions(rows: Sequence[Mapping[str, Any]]) -> None:
    keys = ("version", "status", "parent", "method", "guarantee", "verdict", "test")
    say_table([*keys, "requests"], [[*(row[key] for key in keys), id_ranges(row["requests"]) or None] for row in rows])


def say_evidence(version: Mapping[str, Any]) -> None:
    """The guarantee, the audit and the verdict of a version made by an erasure."""
    audit = version["audit"]
    before, after = audit["utility_before"], audit["utility"]
    parts = {"forget": "forgotten", "retain": "retained", "test": "test"}
    rows = [[f"{after['metric']} on {name} records", before[part], after[part]] for part, name in parts.items()]
    rows.append(["attack AUC (95% interval)", _interval(audit["attack_before"]), _interval(audit["attack"])])
    say_table(["", f"version {version['parent']}", f"version {version['version']}"], rows)
    clients = counted(version["clients_contacted"], "client")
    figures = {**version["guarantee"], **version["details"]}
    numbers = [f"{key}={value:.4g}" for key, value in figures.items() if type(value) in (int, float)]
    say(
        "",
        f"Guarantee: {version['guarantee']['kind']}. {version['guarantee']['statement']}",
        *[f"Evidence: {', '.join(numbers)}."] * bool(numbers),
        f"Verdict: {version['verdict']}. {' '.join(version['reasons'])}",
        f"Cost: {version['seconds']:.2f} s, {version['bytes']:,} bytes, {clients} contacted.",
    )


def utility_line(version: Mapping[str, Any]) -> str:
    utility = version["audit"]["utility"]
    return (
        f"{utility['metric']}: {cell(utility['test'])} on test records, {cell(utility['retain'])} on training records"
    )


def _interval(attack: Mapping[str, float] | None) -> str | None:
    return None if attack is None else f"{attack['auc']:.2f} ({attack['low']:.2f} to {attack['high']:.2f})"
