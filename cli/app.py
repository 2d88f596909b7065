"""The commands, by name."""

from importlib.metadata import version as installed_version
from pathlib import Path
from typing import Annotated

import typer

from . import (
    compare,
    copies,
    decisions,
    demo,
    erase,
    inspect,
    models,
    nodes,
    plan,
    receipts,
    requests,
    review,
    serve,
    setup,
    sites,
    spellings,
    tokens,
    verify,
)
from .output import named_workspace

app = typer.Typer(
    help="Erase data from a federated model, and show that it worked.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)


def _print_version(wanted: bool) -> None:
    if wanted:
        print(installed_version("rescind"))
        raise typer.Exit


@app.callback()
def choose_workspace(
    context: typer.Context,
    folder: Annotated[Path, typer.Option("-C", metavar="DIR", help="The workspace.")] = Path(),
    _: Annotated[bool, typer.Option("--version", callback=_print_version, help="Print the version.")] = False,
) -> None:
    context.obj = folder
    named_workspace.set(folder)


app.command()(demo.demo)
app.command()(setup.init)
app.command()(models.train)
app.command()(setup.ingest)
requests.app.command()(copies.copies)
requests.app.command()(spellings.spellings)
app.add_typer(requests.app, name="request")
app.command()(erase.erase)
app.command()(compare.compare)
app.command()(plan.plan)
app.command()(review.review)
app.command()(decisions.promote)
app.command()(decisions.reject)
app.command()(models.predict)
app.command()(inspect.status)
app.command()(inspect.lineage)
app.command()(inspect.methods)
app.command()(verify.verify)
app.command()(nodes.nodes)
app.command()(serve.serve)
app.add_typer(receipts.app, name="receipt")
sites.app.command(help="At a site: add records. Those of anyone erased are kept out.")(setup.ingest)
sites.app.command(help="At a site: search its own stores for erased data.")(verify.verify)
app.add_typer(sites.app, name="site")
app.add_typer(tokens.app, name="token")
app.command()(review.ui)
app.command(hidden=True)(setup.stage)
