"""The workspaces that each release stores: their invented data, and the commands that are run on them."""

import io
import shlex
import sys
from contextlib import chdir, redirect_stderr, redirect_stdout
from dataclasses import dataclass
from datetime import datetime
from unittest.mock import patch

import numpy as np
import pandas as pd

from rescind.cli import main

SPELLINGS = (
    *("Patient.One@example.org", "patient.one@example.org", "patient.two@example.org"),
    *("7001", "7001.0", "00815", "815"),
)
"""Subjects of the `closed-form` workspace, with two training records each."""


@dataclass(frozen=True)
class Story:
    source: str
    making: tuple[str, ...]
    """The commands that make the stored workspace."""
    stored: tuple[str, ...]
    """Commands that only print what is stored, so that later code must print the same values."""
    reading: tuple[str, ...]
    """Other commands that change nothing."""
    finishing: tuple[str, ...]
    """The commands that finish its pending work."""
    going_on: tuple[str, ...] = ()
    """Later work, which shows the remaining commands' JSON."""


_INIT = "init . --set pool.backend=local --data"
_COLUMNS = "--set data.columns.subject=patient --set data.columns.client=site --set data.columns.label=outcome"
_RECEIVED = "--received 2026-03-02"
_STORED = ("request list", "lineage 1", "lineage 2", "receipt key")
_READING = ("status", "request show R1", "lineage --on TODAY", "receipt check", "receipt export", "verify")

STORIES = {
    # R1 (p10) and R2 (one of two spellings) are closed. R3 (a near miss) and R4 are unmatched.
    # R5 (7001, beside 7001.0) is open, R6 is held and R7 is refused. Version 3 is the champion.
    "closed-form": Story(
        "visits.csv",
        making=(
            f"{_INIT} ../visits.csv {_COLUMNS}",
            "train",
            f"request add --subject p10 {_RECEIVED}",
            "erase",
            f"request add --subject Patient.One@example.org --subject PATIENT.TWO@example.org {_RECEIVED}",
            f"request add --subject p9999 {_RECEIVED}",
            "erase",
            "request add --subject 7001 --subject p20 --subject p30 --regime ccpa --received 2026-04-01",
            "request hold R6 --reason 'A legal claim'",
            "request refuse R7 --reason 'The identity was not shown'",
        ),
        stored=(*_STORED, "lineage 3", "receipt show R1", "receipt show R2"),
        reading=(*_READING, "erase --dry-run", "request copies R1", "nodes", "methods", "methods ease"),
        finishing=("erase",),
        going_on=(
            "request release R6",
            "request add --subject p40",
            "request hold LAST",
            "request refuse LAST",
            "request import ../requests.csv",
            "request extend LAST",
            "receipt refile ../export.json",
            "compare --methods exact --seeds 1",
            "ingest ../more-visits.csv",
        ),
    ),
    # The data of R1 (the client c0) is purged. Version 2, made by `ease`, waits as the challenger.
    "ease": Story(
        "pairs.parquet",
        making=(
            f"{_INIT} ../pairs.parquet --task retrieve --set model.lora.rank=4 --set model.lora.logit_scale=10 "
            "--set federation.rounds=4 --set federation.batch_size=16 --set federation.learning_rate=0.1",
            "train",
            f"request add --client c0 {_RECEIVED}",
            "erase --method ease",
        ),
        stored=_STORED,
        reading=(*_READING, "review"),
        finishing=("promote 2 --reason 'Too few records for a verdict' --by 'Privacy desk'",),
        going_on=("request add --client c1", "erase --method ease", "reject 3 --by 'Privacy desk'"),
    ),
    # R1 (p10) is closed with a certificate from `r2d`, and R2 (p11) is open. Version 2 is the champion.
    "certified": Story(
        "visits.csv",
        making=(
            f"{_INIT} ../visits.csv {_COLUMNS} --set model.head=softmax --set model.fit_on=public "
            "--set model.clip_norm=1 --set model.ridge=0.1 --set federation.rounds=30 "
            "--set certification.mode=full_batch --set certification.sigma=0.05",
            "train",
            f"request add --subject p10 {_RECEIVED}",
            "erase",
            f"request add --subject p11 {_RECEIVED}",
        ),
        stored=(*_STORED, "receipt show R1"),
        reading=(*_READING, "plan --share 0.005"),
        finishing=("erase",),
    ),
}


def write_sources(name, folder):
    if name == "ease":
        _pairs(240).to_parquet(folder / "pairs.parquet", index=False)
        return
    visits = _visits(640)
    if name == "closed-form":
        visits["patient"] = visits.patient.replace({f"p{50 + place}": text for place, text in enumerate(SPELLINGS)})
        visits[600:].assign(split="train").to_csv(folder / "more-visits.csv", index=False)
        (folder / "requests.csv").write_text("kind,value\nsubject,p41\n")
    visits[:600].to_csv(folder / "visits.csv", index=False)


def _visits(count):
    random, rows = np.random.default_rng(0), np.arange(count)
    outcomes = random.integers(3, size=count)
    return pd.DataFrame(
        {
            "id": [f"v{row}" for row in rows],
            "patient": [f"p{row // 2}" for row in rows],
            "site": np.array(["north", "east", "south", "west"])[rows // 2 % 4],
            "split": np.where(rows < 400, "train", np.array(["test", "public", "holdout"])[rows // 8 % 3]),
            "outcome": np.array(["low", "mid", "high"])[outcomes],
            "level": (outcomes + 0.5 * random.normal(size=count)).round(2),
            "dose": np.where(random.random(count) < 0.2, np.nan, outcomes * random.random(count)).round(2),
            "ward": np.array(list("abcde"))[outcomes + random.integers(3, size=count)],
        }
    )


def _pairs(count):
    random = np.random.default_rng(0)
    images = random.normal(size=(count, 8)).round(1)
    texts = (images * [-1, 1, 1, 1, -1, 1, 1, 1] + 0.5 * random.normal(size=images.shape)).round(1)
    return pd.DataFrame(
        {
            "id": [f"i{row}" for row in range(count)],
            "subject": [f"s{row // 2}" for row in range(count)],
            "client": [f"c{row // 2 % 4}" for row in range(count)],
            "image_embedding": images.tolist(),
            "text_embedding": texts.tolist(),
        }
    )


def show_all_figures(root):
    """Figures about a few people are withheld since the first release, which was wrong to print them."""
    if (params := root / "params.yaml").exists():
        lines = [line for line in params.read_text().splitlines() if "min_subjects" not in line]
        lines.insert(
            next(place for place, line in enumerate(lines, 1) if line.startswith("audit:")), "  min_subjects: 1"
        )
        params.write_text("\n".join([*lines, ""]))


def run_command(root, line):
    """Runs `rescind LINE --json` in this process and in the workspace's folder, and returns what it printed.

    TODAY stands for the day on which the newest version was made, and LAST for the newest request.
    """
    from rescind.backends.workspace import Workspace

    if "LAST" in line:
        line = line.replace("LAST", Workspace.open(root).ledger.requests()[-1].id)
    if "TODAY" in line:
        made = datetime.fromisoformat(Workspace.open(root).ledger.versions()[-1].created)
        line = line.replace("TODAY", made.astimezone().date().isoformat())
    arguments = ["rescind", *shlex.split(line), "--json"]
    printed, warned = io.StringIO(), io.StringIO()
    with chdir(root), patch.object(sys, "argv", arguments), redirect_stdout(printed), redirect_stderr(warned):
        try:
            main()
        except SystemExit as stopped:
            assert not stopped.code, f"rescind {line}: {printed.getvalue()[:3000]}{warned.getvalue()}"
    return printed.getvalue()
