"""Every command of the tutorial and the guides, as written. `rescind` runs in this process, and the rest in bash."""

import json
import os
import shlex
import socket
import subprocess
import sys
import time
from contextlib import ExitStack, chdir
from pathlib import Path

import httpx
import pytest
from typer.testing import CliRunner

from rescind.backends.prefect import server as prefect_server
from rescind.backends.site_files import policy_of, roster_of
from rescind.backends.workspace import Workspace
from rescind.cli.app import app
from rescind.service.receipts import checked_receipt
from support.manual import DOCS, blocks
from support.workspaces import PROGRAMS, files_holding, states, statuses

TUTORIAL = DOCS / "tutorial.md"
GUIDES = {page.stem: page for page in (DOCS / "guides").glob("*.md")}


class Reader:
    def __init__(self, folder):
        self.folder, self.services, self.followed = folder, ExitStack(), {}
        with socket.create_server(("127.0.0.1", 0)) as free:
            self.port = str(free.getsockname()[1])

    def follow(self, page):
        """Returns all that was printed."""
        if page not in self.followed:
            script = "".join(blocks(page, "sh")).replace("\\\n", "").replace("8080", self.port)
            self.followed[page] = "".join(map(self.run, script.splitlines()))
        return self.followed[page]

    def run(self, line):
        command, _, target = line.partition(" > ")
        if not line.startswith("rescind "):
            variables = os.environ | {"no_proxy": "*"}
            printed = subprocess.run(
                ["bash", "-c", line], env=variables, check=True, stdout=subprocess.PIPE, text=True
            ).stdout
        elif "serve" in (words := shlex.split(command)[1:]):
            printed = self.serve(words)
        else:
            done = CliRunner().invoke(app, words, catch_exceptions=False)
            assert done.exit_code == 0, f"{line}\n{done.output}"
            printed = done.output
            if target:
                Path(target).write_text(done.stdout)
        print(f"$ {line}\n{printed}")
        return printed

    def serve(self, words):
        """It runs until `services` is closed."""
        variables = {name: value for name, value in os.environ.items() if not name.startswith("PREFECT")}
        command = [PROGRAMS / "rescind", *words]
        process = subprocess.Popen(command, env=variables | {"BROWSER": "true"}, stderr=subprocess.PIPE, text=True)
        self.services.enter_context(process)
        self.services.callback(process.terminate)
        return next(line for line in process.stderr if ("signs you in" if "--open" in words else "console") in line)

    def workspace(self, name):
        return Workspace.open(self.folder / name)


@pytest.fixture(scope="module")
def reader(tmp_path_factory, _shared_prefect):
    """Someone who has followed the tutorial."""
    folder = tmp_path_factory.mktemp("reader").resolve()
    with chdir(folder), pytest.MonkeyPatch.context() as patch:
        for name in ("clinic", "risk", "trial", "hub"):
            patch.setitem(prefect_server._running, folder / name, _shared_prefect)
        subprocess.run([sys.executable, "-c", *blocks(TUTORIAL, "python")], check=True)
        with (reader := Reader(folder)).services:
            link = reader.follow(TUTORIAL).split()[-1]
            with httpx.Client(follow_redirects=True, trust_env=False, timeout=120) as browser:
                reader.console = browser.get(link).text
        yield reader


def test_every_guide_is_followed_here():
    tests = {name.removeprefix("test_the_guide_").replace("_", "-") for name in globals()}
    assert set(GUIDES) <= tests and not any(blocks(page, "bash", "") for page in GUIDES.values())


def test_the_tutorial_goes_from_a_table_to_a_checked_receipt(reader):
    printed = reader.follow(TUTORIAL)
    assert all(line in printed for block in blocks(TUTORIAL, "text") for line in block.splitlines())
    assert "Warning" not in printed and "CASE-101" in reader.console
    assert "8222157" in Path("visits.csv").read_text() and not files_holding(reader.folder / "clinic", "8222157")


def test_the_guide_engineer(reader):
    printed = reader.follow(GUIDES["engineer"])
    assert statuses(reader.workspace("risk")) == ["archived", "archived", "champion"]
    assert "Added 1 record." in printed and len(Path("predictions.csv").read_text().splitlines()) == 3001


def test_the_guide_privacy_officer(reader):
    printed = reader.follow(GUIDES["privacy-officer"])
    assert states(reader.workspace("clinic"))[:5] == ["closed", "closed", "held", "refused", "unmatched"]
    assert "Filed 3 subject requests" in printed and "Skipped" not in printed


def test_the_guide_reviewer(reader):
    reader.follow(GUIDES["reviewer"])
    trial = reader.workspace("trial")
    assert (statuses(trial), states(trial)) == (["retired", "retired", "rejected", "champion"], ["closed"] * 2)
    assert trial.ledger.version(2).verdict == "inconclusive" and trial.ledger.version(4).method == "retrain"
    assert "remaining risk" in checked_receipt(trial, "R1")[0]["accepted_because"]


def test_the_guide_service(reader):
    with reader.services:
        reader.follow(GUIDES["service"])
        *_, poll, receipts = blocks(GUIDES["service"], "sh")[-1].replace("8080", reader.port).splitlines()
        while json.loads(reader.run(poll))["state"] != "completed":
            time.sleep(0.5)
        assert [one["request"]["records"] for one in json.loads(reader.run(receipts))] == [2, 2]


def test_the_guide_operations(reader):
    old = Path("public.key").read_text().strip()
    reader.follow(GUIDES["operations"])
    keys = json.loads(Path("keys.json").read_text())
    assert keys["key"] != old == keys["earlier_keys"][0]["key"]


def test_the_guide_coordinator(reader):
    reader.follow(GUIDES["coordinator"])
    hub = reader.workspace("hub")
    assert [(one["site"], one["records"]) for one in checked_receipt(hub, "R1")[0]["sites"]] == [
        ("north", 2),
        ("south", 0),
    ]
    assert states(hub) == ["closed"] * 2 and [member.name for member in roster_of(hub).present] == ["north"]


def test_the_guide_site_operator(reader):
    reader.follow(GUIDES["coordinator"])
    printed = reader.follow(page := GUIDES["site-operator"])
    assert "local_sums" in printed and "Added 1 record." in printed
    Path("east/site.yaml").write_text(*blocks(page, "yaml"))
    assert policy_of(reader.workspace("east")).refuse == ("scores",)
