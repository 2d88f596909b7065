"""`rescind site ...`: a site's own commands, and those with which a coordinator manages its sites."""

import shlex
from collections import Counter
from pathlib import Path
from typing import Annotated

import typer

from ..domain.sites import Role
from .options import AsJson, Settings, workspace_of
from .output import complain, counted, inputs_line, say, say_hint, say_json, say_table
from .progress import working

app = typer.Typer(help="Work with sites that keep their own data.", no_args_is_help=True, rich_markup_mode=None)


@app.command()
def invite(
    context: typer.Context, file: Annotated[Path, typer.Argument(metavar="FILE", help="Where to write it.")]
) -> None:
    """At the coordinator: write the sites' invitation. It holds the secret key of the pseudonyms."""
    from ..service.sites import write_invitation

    write_invitation(workspace_of(context), file)
    say(f"Wrote {file}. It holds the key of the pseudonyms, so send it to each site as you would a password.")


@app.command()
def init(
    context: typer.Context,
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="Where to make the site's folder.")],
    name: Annotated[str, typer.Option(help="The site's name, as the coordinator and FLARE will know it.")],
    data: Annotated[str, typer.Option(metavar="PATH", help="A table, a caption file or a folder of images.")],
    invitation: Annotated[Path, typer.Option(metavar="FILE", help="What the coordinator sent.")],
    settings: Settings = None,
    as_json: AsJson = False,
) -> None:
    """At a site: make its folder from a local file. No record ever leaves that folder."""
    from ..backends.params_file import parse_settings
    from ..service.status import data_summary

    with working(None):
        from ..flows.sites import CARD_FILE, init_site

        site, warnings = init_site(context.obj / folder, name, data, invitation, parse_settings(settings or ()))
    report = data_summary(site)
    report["card"] = str(site.root / CARD_FILE)
    report["warnings"] += warnings
    for warning in report["warnings"]:
        complain(warning)
    if as_json:
        return say_json(report)
    return say(
        f"Stored {counted(sum(report['records'].values()), 'record')} in {site.root}.",
        *inputs_line(report["features"]),
        "Its site.yaml says what the coordinator may ask for.",
        f"Next: send {shlex.quote(report['card'])} to the coordinator. It holds no record.",
    )


@app.command()
def card(context: typer.Context) -> None:
    """At a site: write its card again. Do so after its key or its folder has changed."""
    with working(None):
        from ..flows.sites import write_card

        path = write_card(context.obj)
    say(f"Wrote {path}.")


@app.command()
def add(context: typer.Context, cards: Annotated[list[Path], typer.Argument(metavar="CARD...")]) -> None:
    """At the coordinator: let sites join. A new card of a known site updates its key and its folder."""
    workspace = workspace_of(context)
    for path in cards:
        with working(workspace.log_file):
            from ..flows.sites import add_site

            read, is_new = add_site(workspace.root, path)
        done = f"joined with {counted(read.records, 'record')}" if is_new else "was updated"
        say(f"The site {read.name} {done}. Confirm its key with its operator: {read.key}")
    say_hint("Next: `rescind train`.")


@app.command("list")
def list_sites(context: typer.Context, as_json: AsJson = False) -> None:
    """At the coordinator: list the sites. Each is shown as it was when it last answered."""
    from ..service.sites import site_rows

    rows = site_rows(workspace_of(context))
    if as_json:
        return say_json(rows)
    lines = [(row["name"], row["state"], row["records"], ", ".join(row["refuses"]) or None, row["key"]) for row in rows]
    return say_table(["site", "state", "records", "refuses", "key"], lines) if rows else say("No site has joined yet.")


@app.command()
def remove(context: typer.Context, name: str, as_json: AsJson = False) -> None:
    """At the coordinator: go on without a site. Receipts will say that its own copy was not confirmed deleted.

    If the site still answers, first file `request add --client NAME` and run `erase`, so that it deletes and signs.
    """
    from ..service.sites import remove_site

    request = remove_site(workspace_of(context), name)
    if as_json:
        return say_json({"site": name, "request": request and request.id})
    if request is None:
        return say(f"The site {name} has left. It held no record.")
    return say_hint(f"The site {name} has left, and {request.id} will take it out of the model. Next: `rescind erase`.")


@app.command()
def flare(context: typer.Context, kit: Annotated[Path, typer.Argument(metavar="KIT", help="Its startup kit.")]) -> None:
    """Run NVIDIA FLARE until it is stopped. That is its server for a coordinator, and its client for a site."""
    from ..backends.flare.kits import become, prepare
    from ..domain.manifest import Manifest

    if (workspace := workspace_of(context)).role is not Role.COORDINATOR:
        workspace.require(Role.SITE)
    become(workspace, prepare(workspace, kit.resolve(), Manifest.read(workspace.shards).ingestion.site))


@app.command()
def log(
    context: typer.Context,
    last: Annotated[int, typer.Option(min=0, help="How many of the newest messages to list.")] = 10,
    as_json: Annotated[bool, typer.Option("--json", help="Print every message as JSON.")] = False,
) -> None:
    """At a site: show what was asked, and how much has left."""
    from ..backends.site_log import read_log

    (workspace := workspace_of(context)).require(Role.SITE)
    entries = read_log(workspace)
    if as_json or not entries:
        return say_json(entries) if as_json else say("Nothing has been asked of this site.")
    times, sent = Counter[tuple[str, ...]](), Counter[tuple[str, ...]]()
    for entry in entries:
        times[key := (entry["kind"], entry["asked"], entry["outcome"])] += 1
        sent[key] += entry["sent"]
    say_table(
        ["kind", "asked", "outcome", "times", "bytes sent"], [(*key, times[key], sent[key]) for key in sorted(times)]
    )
    columns = ["at", "asked", "outcome", "sent", "reason"]
    say("")
    return say_table(
        columns, [[entry[name] for name in columns] for entry in entries[len(entries) - min(last, len(entries)) :]]
    )


@app.command()
def identify(context: typer.Context, pseudonym: str) -> None:
    """At a site: show the stored id behind a pseudonym. Use it for a near spelling that the coordinator lists."""
    from ..service.sites import ids_behind

    found = ids_behind(workspace_of(context), pseudonym)
    say_table(["kind", "id"], found) if found else say("No stored record has that pseudonym.")
