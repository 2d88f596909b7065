"""How long whole commands take, each in a new process: `erase` on diabetes130, the light commands and the demo.

RESCIND_DATA=FOLDER python -m benchmarks.speed.commands
"""

import argparse
import json
import os
import re
import shutil
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from typing import Any

import pandas as pd

from benchmarks.common import read_data
from benchmarks.recording import write_result
from benchmarks.speed.diabetes import SETTINGS
from benchmarks.speed.servers import warm_servers
from rescind.backends.workspace import Workspace

_PROGRESS = re.compile(r" *\d+ s  (.*)")


@dataclass(frozen=True)
class Timed:
    seconds: float
    output: str
    stages: dict[str, float]
    """The seconds from each line of progress to the next."""


def rescind(*arguments: object) -> Timed:
    command = [Path(sys.executable).with_name("rescind"), *map(str, arguments)]
    with TemporaryDirectory() as folder, Path(folder, "output").open("w+") as output:
        marks = [("Starting Python", time.perf_counter())]
        with subprocess.Popen(command, stdout=output, stderr=subprocess.PIPE, text=True) as process:
            marks += [(line, time.perf_counter()) for line in process.stderr or ()]
        ends = [*(moment for _, moment in marks[1:]), time.perf_counter()]
        if process.returncode:
            raise SystemExit("".join(line for line, _ in marks[1:]))
        output.seek(0)
        stages = {_PROGRESS.sub(r"\1", line).strip(): end - at for (line, at), end in zip(marks, ends, strict=True)}
        return Timed(ends[-1] - marks[0][1], output.read(), stages)


def erase_in_copy(trained: Path, patients: list[str], servers: dict[str, str]) -> tuple[Timed, str]:
    """With the new model's digest. Leaves the copy in place."""
    shutil.rmtree(root := trained.with_name("erased"), ignore_errors=True)
    shutil.copytree(trained, root, symlinks=True)
    params = (root / "params.yaml").read_text()
    for key, value in servers.items():
        params, count = re.subn(rf"(?m)^(  {key}:).*$", rf"\1 {value}", params)
        assert count == 1
    (root / "params.yaml").write_text(params)
    pd.DataFrame({"kind": "subject", "value": patients}).to_csv(requests := trained.with_name("list.csv"), index=False)
    rescind("-C", root, "request", "import", requests)
    report = json.loads((timed := rescind("-C", root, "erase", "--json")).output)
    assert [request["state"] for request in report["requests"]] == ["closed"] * len(patients)
    assert report["version"]["method"] == "exact"
    print(f"{len(patients)} requests, {'warm' if servers else 'cold'}: {timed.seconds:.1f} s", file=sys.stderr)
    return timed, report["version"]["model_digest"]


def erasures(trained: Path, patients: list[str], repeats: int) -> dict[str, Any]:
    cold, cold_model = erase_in_copy(trained, patients[:1], {})
    with warm_servers(Workspace.open(trained)) as servers:
        runs = [erase_in_copy(trained, batch, servers) for _ in range(repeats) for batch in (patients[:1], patients)]
    assert {model for _, model in runs[::2]} == {cold_model}
    one, many = (_typical([timed for timed, _ in runs[start::2]]) for start in (0, 1))
    return {
        "cold": _typical([cold]),
        "one": one,
        "many": {"requests": len(patients), **many},
        "many_to_one": many["seconds"] / one["seconds"],
    }


def light_commands(root: Path, patients: list[str]) -> dict[str, float]:
    """The median seconds, in a workspace whose ledger holds the large batch."""
    (receipt := root.with_name("R1.json")).write_text(rescind("-C", root, "receipt", "show", "R1", "--json").output)
    key = rescind("-C", root, "receipt", "key").output.strip()
    commands = {
        "--help": [["--help"]] * len(patients),
        "status": [["-C", root, "status"]] * len(patients),
        "request add": [["-C", root, "request", "add", "--subject", patient] for patient in patients],
        "receipt check": [["receipt", "check", receipt, "--key", key]] * len(patients),
    }
    return {name: median(rescind(*words).seconds for words in runs) for name, runs in commands.items()}


def _typical(runs: list[Timed]) -> dict[str, Any]:
    middle = sorted(runs, key=lambda run: run.seconds)[len(runs) // 2]
    return {"seconds": middle.seconds, "all_seconds": [run.seconds for run in runs], "stages": middle.stages}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--short", action="store_true", help="Fewer rows and repeats, and no demo. Writes no file.")
    short = parser.parse_args().short
    os.environ.pop("OMP_NUM_THREADS", None)
    stays = read_data("diabetes130.parquet").to_pandas()[: 5000 if short else None]
    patients = stays.patient_nbr.drop_duplicates().sample(1005, random_state=0).astype(str).tolist()
    with TemporaryDirectory() as name:
        stays.to_parquet(source := Path(name, "stays.parquet"))
        settings = [f"--set={key}={value}" for key, value in SETTINGS.items()]
        rescind("init", trained := Path(name, "trained"), "--data", source, *settings)
        rescind("-C", trained, "train")
        result = {
            "erase": erasures(trained, patients[:1000], 1 if short else 3),
            "light": light_commands(trained.with_name("erased"), patients[1000:]),
            "demo": None if short else _typical([rescind("demo", Path(name, "demo"))]),
        }
    print(json.dumps(result, indent=1))
    if not short:
        write_result("speed-commands", result)


if __name__ == "__main__":
    main()
