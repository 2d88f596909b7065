"""Options that several commands share."""

from typing import TYPE_CHECKING, Annotated

import typer

from ..domain.errors import InputError
from ..domain.goals import Goal
from ..domain.requests import RequestKind

if TYPE_CHECKING:
    from ..backends.workspace import Workspace

Encoding = Annotated[str | None, typer.Option(metavar="NAME", help="Such as cp1252 or utf-16. By default UTF-8.")]
AsJson = Annotated[bool, typer.Option("--json", help="Print one JSON value and nothing else.")]
Settings = Annotated[list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="Set a parameter. Repeatable.")]
Reason = Annotated[str | None, typer.Option(help="Kept in the ledger. Leave identities out.")]
GoalOption = Annotated[
    Goal | None,
    typer.Option(
        "--goal",
        case_sensitive=False,
        help="match-retrain (the default): as if never trained on. suppress: fail on this class or speaker.",
    ),
]
Subjects = Annotated[list[str] | None, typer.Option("--subject", metavar="ID", help="All of a person's records.")]
Clients = Annotated[list[str] | None, typer.Option("--client", metavar="NAME", help="All of a client's records.")]
Classes = Annotated[list[str] | None, typer.Option("--class", metavar="NAME", help="A label, or a word in captions.")]
Records = Annotated[list[str] | None, typer.Option("--record", metavar="ID", help="One record.")]


def workspace_of(context: typer.Context) -> "Workspace":
    from ..backends.workspace import Workspace

    return Workspace.open(context.obj)


def targets(
    subjects: Subjects, clients: Clients, classes: Classes, records: Records, *, required: bool = True
) -> list[tuple[RequestKind, str]]:
    """Two kinds at once could mean either their union or their intersection, so only one is allowed."""
    given = dict(zip(RequestKind, (subjects, clients, classes, records), strict=True))
    kinds = [kind for kind, values in given.items() if values]
    if len(kinds) > 1 or (required and not kinds):
        raise InputError("Give exactly one of --subject, --client, --class and --record. That one may be repeated.")
    return [(kind, value) for kind in kinds for value in given[kind] or ()]
