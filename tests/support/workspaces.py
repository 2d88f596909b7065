"""Real workspaces on small tables."""

import os
import subprocess
import sysconfig
import zlib
from datetime import date
from pathlib import Path

import pandas as pd
import pyarrow.parquet as pq

from rescind.domain.requests import RequestKind
from rescind.service.requests import DeletionRequest, file_requests
from support.federations import visits

PROGRAMS = Path(sysconfig.get_path("scripts"))


def visits_frame(count=600):
    """The table of visits as a user holds it. Subjects s0 to s199 are trained on."""
    frame = visits(count).to_pandas().rename(columns=lambda name: name.removeprefix("feature:"))
    later = ["test", "public", "holdout"]
    return frame.assign(split=["train" if row < 400 else later[row // 8 % 3] for row in range(count)])


def make_workspace(folder, frame=None, settings=None):
    # Imported here, so that the other helpers cost no start of Prefect.
    from rescind.flows.init import init

    (visits_frame() if frame is None else frame).to_csv(folder / "source.csv", index=False)
    defaults = {"pool.backend": "local", "federation.rounds": 3}
    return init(folder / "workspace", folder / "source.csv", overrides=defaults | (settings or {}))


def request(workspace, kind, value, goal="match-retrain"):
    return file_requests(workspace, [DeletionRequest(RequestKind(kind), value, date.today(), goal=goal)])[0].request.id


def stored(workspace):
    return pd.concat([pd.read_parquet(path) for path in sorted(workspace.shards.glob("*.parquet"))])


def states(workspace):
    return [request.state for request in workspace.ledger.requests()]


def statuses(workspace):
    return [version.status for version in workspace.ledger.versions()]


def run(program, *arguments, cwd, status=0):
    """Runs one of the environment's programs, as from a shell in which the environment is not activated."""
    path = os.pathsep.join(part for part in os.environ["PATH"].split(os.pathsep) if Path(part) != PROGRAMS)
    command = [PROGRAMS / program, *map(str, arguments)]
    done = subprocess.run(command, cwd=cwd, env={**os.environ, "PATH": path}, capture_output=True, text=True)
    assert done.returncode == status, done.stdout + done.stderr
    assert "Traceback" not in done.stderr, done.stderr
    return done


def interruptible(command, **options):
    """Starts the command in a group of its own, as a shell does. It heeds Ctrl-C even if the test run ignores it."""
    return subprocess.Popen(["env", "--default-signal=INT", *command], process_group=0, **options)


def files_holding(folder, *texts):
    """Searches names and raw bytes, and decodes Parquet and git's objects wherever they are."""
    assert not list(folder.rglob("*.pack")), "packed git objects would not be searched"
    found = set()
    for path in filter(Path.is_file, folder.rglob("*")):
        content = b"" if path.is_symlink() else path.read_bytes()
        if content.startswith(b"PAR1"):
            content += repr(pq.read_table(path).to_pydict()).encode()
        elif path.parent.parent.name == "objects" and len(path.parent.name) == 2:
            content = zlib.decompress(content)
        if any(text.encode() in content or text in str(path.relative_to(folder)) for text in texts):
            found.add(path.relative_to(folder).as_posix())
    return found
