"""`rescind compare`."""

from dataclasses import asdict
from typing import Annotated

import typer

from ..domain.goals import SUPPRESSION_CAVEAT, Goal
from ..domain.metrics import usual
from ..reports.disclosure import withheld_note
from .options import AsJson, Classes, Clients, GoalOption, Records, Settings, Subjects, targets, workspace_of
from .output import counted, say, say_json, say_table
from .progress import running_flow
from .versions import say_metrics

_COLUMNS = ("method", "guarantee", "verdict", "forget", "unseen", "retain", "test", "attack_auc", "uis", "seconds")
_OPTIONAL = ("unseen", "uis")
_AIMS = {
    Goal.MATCH_RETRAIN: "The goal is match-retrain: a method does well when its row is like retrain's.",
    Goal.SUPPRESS: f"The goal is suppress: forget and unseen should be low, and test high. {SUPPRESSION_CAVEAT}",
}


def compare(
    context: typer.Context,
    methods: Annotated[str | None, typer.Option(metavar="A,B", help="By default all that suit the model.")] = None,
    seeds: Annotated[int, typer.Option(min=1, help="Training seeds to average over.")] = 3,
    subjects: Subjects = None,
    clients: Clients = None,
    classes: Classes = None,
    records: Records = None,
    goal: GoalOption = None,
    settings: Settings = None,
    as_json: AsJson = False,
) -> None:
    """Compare methods with retraining. Forgets the open requests or a trial one, and changes no model or data."""
    from ..backends.params_file import parse_settings, read_params

    workspace, overrides = workspace_of(context), parse_settings(settings or ())
    wanted = targets(subjects, clients, classes, records, required=False)
    names = None if methods is None else [name.strip() for name in methods.split(",") if name.strip()]
    with running_flow(workspace, overrides):
        from ..flows.compare import compare

        rows = compare(workspace.root, wanted, names, seeds, overrides, goal)
    if as_json:
        return say_json(list(map(asdict, rows)))
    columns = [key for key in _COLUMNS if key not in _OPTIONAL or any(getattr(row, key) is not None for row in rows)]
    lines = [[*(getattr(row, key) for key in columns), _megabytes(row.bytes), _megabytes(row.storage)] for row in rows]
    say_table([*columns, "MB sent", "MB stored"], lines)
    say("", "On the test records:")
    say_metrics("method", {row.method: row.metrics.get("test", {}) for row in rows})
    metric = read_params(workspace.params_file, overrides).gate.metric or next(
        iter(usual(rows[0].metrics.get("test", {}))), ""
    )
    if rows[0].by_client:
        say("", f"The {metric} on each client's held-out records:")
        found = [[client, *(row.by_client.get(client, {}).get(metric) for row in rows)] for client in rows[0].by_client]
        say_table(["client", *(row.method for row in rows)], found)
    notes = [f"{row.method}: {row.note}" for row in rows if row.note]
    notes += [withheld_note(withheld)] if (withheld := rows[0].withheld) else []
    aim = _AIMS[Goal(workspace.ledger.comparisons()[-1].goal)]
    return say("", f"Means over {counted(seeds, 'seed')}. {aim}", *notes)


def _megabytes(size: int | None) -> float | None:
    return None if size is None else size / 1e6
