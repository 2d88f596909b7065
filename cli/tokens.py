"""`rescind token ...`."""

from typing import Annotated

import typer

from ..domain.access import Role
from .options import AsJson, workspace_of
from .output import complain, say, say_json, say_table

app = typer.Typer(help="Manage the tokens of the API and the console.", no_args_is_help=True, rich_markup_mode=None)
Name = Annotated[str, typer.Argument(metavar="NAME", help="A person or a program. Decisions are recorded under it.")]


@app.command()
def add(
    context: typer.Context,
    name: Name,
    role: Annotated[Role, typer.Option(help="An officer files and holds requests, and a reviewer promotes.")],
    as_json: AsJson = False,
) -> None:
    """Make a token, and print it once."""
    from ..service.tokens import add_token

    token = add_token(workspace_of(context).ledger, name, role)
    if as_json:
        return say_json({"name": name, "role": role, "token": token})
    complain("Keep this token now. Only its hash is stored, so it cannot be shown again.", "Note")
    return say(token)


@app.command("list")
def list_(context: typer.Context, as_json: AsJson = False) -> None:
    """List the tokens' names and roles."""
    from ..service.tokens import list_tokens

    keys = ("name", "role", "created", "revoked")
    rows = [{key: getattr(token, key) for key in keys} for token in list_tokens(workspace_of(context).ledger)]
    return say_json(rows) if as_json else say_table(keys, [list(row.values()) for row in rows])


@app.command()
def revoke(context: typer.Context, name: Name, as_json: AsJson = False) -> None:
    """Stop a token from working, at once."""
    from ..service.tokens import revoke_token

    revoke_token(workspace_of(context).ledger, name)
    return say_json({"name": name, "revoked": True}) if as_json else say(f"Revoked the token of {name}.")
