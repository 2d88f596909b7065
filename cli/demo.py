"""`rescind demo`."""

import shlex
import shutil
import sys
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from .options import AsJson
from .output import say, say_json, say_table
from .progress import working


def demo(
    context: typer.Context,
    folder: Annotated[Path, typer.Argument(metavar="[DIR]", help="Where to make its workspace.")] = Path("demo"),
    sites: Annotated[
        bool, typer.Option("--sites", help="Keep each site's data in a folder and a process of its own.")
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Train on digits, then erase a poisoned client and one person."""
    folder = context.obj / folder
    with working(None):
        from ..flows.demo import demo, demo_at_sites

        story = (demo_at_sites if sites else demo)(folder)
    at_sites, folder = (folder / "sites" / "site-0", folder / "coordinator") if sites else (None, folder)
    before, after, erasure = story.before, story.after, story.erasure
    if as_json:
        paths = {"workspace": str(story.workspace), "review": str(story.review)}
        return say_json({**paths, "before": asdict(before), "after": asdict(after)})
    say("", "Five sites trained a digit classifier, and one planted a backdoor. It and one person were erased.", "")
    shares = {"test accuracy": "test_accuracy", "backdoor success": "backdoor_success"}
    counts = {
        "stored records": "records",
        "  the poisoned site's": "client_records",
        "  the person's": "person_records",
    }
    rows = [[name, *(f"{getattr(snapshot, key):.1%}" for snapshot in (before, after))] for name, key in shares.items()]
    rows += [[name, *(f"{getattr(snapshot, key):,}" for snapshot in (before, after))] for name, key in counts.items()]
    say_table(["", f"before (v{before.version})", f"after (v{after.version})"], rows)
    distance = erasure.guarantee.evidence["distance_to_fresh_weights_at_most"]
    say(
        "", f"Guarantee: {erasure.guarantee.kind}. The weights are within {distance:.0e} of training without that data."
    )

    programs, where = Path(sys.argv[0]).absolute().parent, shlex.quote(str(folder))
    prefix = f"{programs.relative_to(Path.cwd())}/" if programs.is_relative_to(Path.cwd()) else f"{programs}/"
    prefix = "" if shutil.which("rescind") == str(programs / "rescind") else prefix
    commands = [f"rescind -C {where} {command}" for command in ("status", "lineage 2", "request show R2")]
    commands += [f"rescind -C {where} ui", f"dvc --cd {where} metrics show"]
    if at_sites:
        commands += [f"rescind -C {where} {command}" for command in ("site list", "receipt show R2")]
        commands += [f"rescind -C {shlex.quote(str(at_sites))} site log"]
    say("", "Look next:", *(f"  {prefix}{command}" for command in commands))
    say("", "The review of this erasure is a page:", f"  {story.review.as_uri()}")
    return say("", "To open the console on this workspace, signed in:", f"  {prefix}rescind -C {where} serve --open")
