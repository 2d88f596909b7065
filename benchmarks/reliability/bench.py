"""A workspace to break, the processes that work on it, and the checks of what they leave."""

import gc
import importlib
import io
import multiprocessing
import os
import signal
import subprocess
import sys
import traceback
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import date
from pathlib import Path
from typing import Any

import mlflow
import numpy as np
import pandas as pd

from rescind.backends.tracking.store import tracking_uri
from rescind.backends.workspace import Workspace
from rescind.domain.requests import RequestKind
from rescind.flows.init import init
from rescind.flows.predict import predict
from rescind.flows.train import train_flow
from rescind.flows.verify import verify
from rescind.service.requests import DeletionRequest, file_requests

Target = tuple[str, str]
"""A request's kind and value."""
COLUMNS = {"subject": "subject", "client": "client", "record": "id"}
SETTINGS = {"exact": {}, "retrain": {"model.head": "softmax", "federation.rounds": 10}}
TOLERANCE = {"exact": 1e-6, "retrain": 0}
_SECONDS_UNTIL_STUCK = 900


@dataclass(frozen=True)
class Bench:
    folder: Path
    rows: pd.DataFrame
    method: str

    @classmethod
    def of(cls, folder: Path, records: int, method: str) -> "Bench":
        """Two made-up records for each subject, over ten clients."""
        random, row = np.random.default_rng(0), np.arange(records)
        labels = random.integers(3, size=records)
        columns = {
            "id": [f"record-{number}." for number in row],
            "subject": [f"subject-{number}." for number in row // 2],
            "client": [f"client-{number}" for number in row // 2 % 10],
            "split": np.array(["train"] * 7 + ["test", "public", "holdout"])[row // 20 % 10],
            "label": labels,
            **{f"x{number}": labels * (number % 3) + random.normal(size=records) for number in range(8)},
        }
        folder.mkdir()
        return cls(folder, pd.DataFrame(columns), method)

    def trained(self, name: str, without: Collection[Target] = ()) -> Path:
        source = self.folder / f"{name}.csv"
        self.rows.drop(self.picked(without).index).to_csv(source, index=False)
        root = init(self.folder / name, source, overrides={"pool.backend": "local", **SETTINGS[self.method]}).root
        in_process(lambda: train_flow(str(root)).number)
        return root

    def picked(self, targets: Collection[Target]) -> pd.DataFrame:
        mask = np.zeros(len(self.rows), dtype=bool)
        for kind, column in COLUMNS.items():
            mask |= self.rows[column].isin([value for its_kind, value in targets if its_kind == kind])
        return self.rows[mask]

    def scores(self, root: Path) -> np.ndarray:
        """Of the workspace's champion, which MLflow's alias must load too."""
        mlflow.set_tracking_uri(tracking_uri(Workspace.open(root)))
        self.rows[:200].to_csv(probe := self.folder / "probe.csv", index=False)
        assert len(mlflow.pyfunc.load_model("models:/rescind@champion").predict(self.rows[:200])) == 200
        return predict(root, probe).to_pandas().filter(like="score_").to_numpy()

    def check_nothing_is_claimed_early(self, root: Path, targets: Sequence[Target]) -> None:
        """Reads the files themselves, and not through `verify`."""
        workspace = Workspace.open(root)
        requests = workspace.ledger.requests()
        assert len(requests) == len(targets), "a request was lost"
        said_erased = [one for one, request in zip(targets, requests, strict=True) if request.data_erased_on]
        assert not set(self.picked(said_erased).id) & _ids_in_any_file(root), "erased too early"
        for version in workspace.ledger.versions():
            if any(one.closed_on and one.id not in version.excludes for one in requests):
                copies = [workspace.versions / version.token, root / "mlruns" / version.run_id]
                assert not [path for folder in copies for path in folder.rglob("*.safetensors")], "closed too early"
        assert set(workspace.ledger.receipts()) == {one.id for one in requests if one.closed_on}

    def check_finished(self, root: Path, targets: Sequence[Target], versions: int, fresh: np.ndarray) -> float:
        """Returns the largest difference from the scores of a workspace that never had the records."""
        workspace = Workspace.open(root)
        self.check_nothing_is_claimed_early(root, targets)
        assert {one.state for one in workspace.ledger.requests()} == {"closed"}
        assert _ids_in_any_file(root) == set(self.rows.id) - set(self.picked(targets).id)
        assert not any((errors := verify(root)).values()), errors
        difference = float(np.abs(self.scores(root) - fresh).max())
        assert difference <= TOLERANCE[self.method], difference
        assert len(workspace.ledger.versions()) == len(mlflow.MlflowClient().search_model_versions()) == versions
        assert not list((root / ".git").rglob("*.lock"))
        subprocess.run(["git", "fsck", "--no-dangling"], cwd=root, check=True, capture_output=True)
        return difference


def file(root: Path, targets: Sequence[Target]) -> None:
    file_requests(
        Workspace.open(root), [DeletionRequest(RequestKind(kind), value, date.today()) for kind, value in targets]
    )


class Died(Exception):
    """The process was killed."""


class Raised(Exception):
    """The work raised. Holds the name of its error's class, and the traceback."""


def in_process(work: Callable[[], Any]) -> Any:
    """In a process group that can be killed whole. It is a fork of this process, which imports what forks needed."""
    context = multiprocessing.get_context("fork")
    answer, reply = context.Pipe(duplex=False)

    def run() -> None:
        os.setpgid(0, 0)
        try:
            reply.send((True, work(), list(sys.modules)))
        except Exception as error:
            reply.send((False, (type(error).__name__, traceback.format_exc()), []))
        os._exit(0)

    process = context.Process(target=run)
    # Else the fork would copy every page that its collector looks at.
    gc.freeze()
    process.start()
    reply.close()
    try:
        assert answer.poll(_SECONDS_UNTIL_STUCK), "a run is stuck"
        succeeded, value, modules = answer.recv()
    except EOFError:
        raise Died from None
    finally:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.join()
    for name in modules:
        with suppress(ImportError):
            importlib.import_module(name)
    if not succeeded:
        raise Raised(*value)
    return value


def _ids_in_any_file(root: Path) -> set[str]:
    ids = set()
    for path in filter(Path.is_file, root.rglob("*")):
        if (content := path.read_bytes()).startswith(b"PAR1"):
            # A file that was cut short cannot be decoded, and counts as holding what cannot be ruled out.
            ids |= set(pd.read_parquet(io.BytesIO(content)).id) if content[4:].endswith(b"PAR1") else {"cut short"}
    return ids
