"""heart4's hospitals over FLARE, as their operators would run them. It prints what the test then judges."""

import json
import subprocess
import sys
import threading
from contextlib import ExitStack, suppress
from pathlib import Path

from benchmarks.sites.deployment import (
    ADMIN,
    PROGRAMS,
    SERVER_IS_UP,
    SITE_IS_UP,
    Daemon,
    await_text,
    hiding,
    provision,
)
from support.workspaces import files_holding

# The command, with a copy kept of every message that it sends or gets.
TAPPED = """
import sys
from rescind.backends.flare.link import FlareLink
from rescind.cli import main

def exchange(link, messages, seconds, real=FlareLink.exchange, tap=sys.argv.pop(1)):
    replies = real(link, messages, seconds)
    with open(tap, "ab") as file:
        file.writelines(filter(None, [*messages.values(), *replies.values()]))
    return replies

FlareLink.exchange = exchange
main()
"""

root, canary_id, canary_value = Path(sys.argv[1]), *sys.argv[2:]
home, folders = root / "home", {path.name: path for path in sorted((root / "sites").iterdir())}
kits, sightings, done = provision(root, list(folders)), set(), threading.Event()
for name, folder in {"localhost": home, ADMIN: home, **folders}.items():
    (kits / name).rename(folder / ("admin" if name == ADMIN else "kit"))


def watch():
    while not done.wait(2):
        with suppress(Exception):  # a file that changed as it was read
            sightings.update(files_holding(home, canary_id, canary_value))


def at_home(*arguments):
    tapped = [sys.executable, "-c", TAPPED, root / "wire"]
    return [*hiding([root / "sites"]), *tapped, "-C", home / "coordinator", *arguments]


def rescind(*arguments, status=0):
    ran = subprocess.run(at_home(*arguments), capture_output=True, text=True)
    assert ran.returncode == status, ran.stdout + ran.stderr
    return ran.stdout + ran.stderr * bool(status)


def start_site(name):
    others = [home, *(folder for other, folder in folders.items() if other != name)]
    command = [
        *hiding(others),
        PROGRAMS / "rescind",
        "-C",
        folders[name] / "site",
        "site",
        "flare",
        folders[name] / "kit",
    ]
    running.callback((daemon := Daemon(command, root / f"{name}.log")).kill)
    return daemon


def states():
    return [row["state"] for row in json.loads(rescind("request", "list", "--json"))]


with ExitStack() as running:
    threading.Thread(target=watch, daemon=True).start()
    running.callback(Daemon(at_home("site", "flare", home / "kit"), home / "server.log").kill)
    await_text(home / "server.log", SERVER_IS_UP)
    sites = {name: start_site(name) for name in folders}
    for name in folders:
        await_text(root / f"{name}.log", SITE_IS_UP)

    rescind("train")
    rescind("request", "add", "--subject", canary_id)
    # Both die as the sites purge: the coordinator, and the patient's hospital once it has replaced its data.
    erasing = Daemon(at_home("erase"), root / "erase.log")
    running.callback(erasing.kill)
    await_text(folders["va"] / "site" / ".rescind" / "asked.jsonl", '"asked": "match"', seconds=300)
    manifest = folders["va"] / "site" / "data" / "shards" / "manifest.json"
    first = manifest.stat().st_ino
    while manifest.stat().st_ino == first and "Error" not in (root / "erase.log").read_text():
        done.wait(0.01)
    sites["va"].kill()
    erasing.kill()
    after_the_deaths = states()

    start_site("va")
    await_text(root / "va.log", SITE_IS_UP, times=2)
    rescind("request", "add", "--client", "switzerland")
    rescind("erase")
    checks = json.loads(rescind("verify", "--json"))["checks"]
    done.set()
    print(
        json.dumps({"after_the_deaths": after_the_deaths, "states": states(), "checks": checks, "seen": [*sightings]})
    )
