"""One workspace's life through the real flows, timed and checked: init, train, a request, erase."""

import logging
import shutil
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import date
from functools import partial
from pathlib import Path
from tempfile import mkdtemp
from typing import Any

import pyarrow.parquet as pq

from benchmarks.speed.memory import peak_memory
from benchmarks.speed.servers import warm_servers
from rescind.algorithms.federation.shards import Shards
from rescind.backends.workspace import Workspace
from rescind.domain.progress import progress
from rescind.domain.requests import RequestKind, RequestState
from rescind.flows.erase import erase
from rescind.flows.init import init
from rescind.flows.train import train
from rescind.flows.verify import verify
from rescind.service.requests import DeletionRequest, file_requests

POOL = {"pool.actors": 2}


@dataclass(frozen=True)
class Case:
    source: Path
    settings: Mapping[str, Any]
    task: str = "classify"
    trains: bool = True
    verifies: bool = False


Live = Callable[[Case], dict[str, Any]]


class _Stages(logging.Handler):
    """The seconds from each line of progress to the next."""

    def __init__(self) -> None:
        super().__init__(logging.INFO)
        self.flows: dict[str, float] = {}
        self.stages: defaultdict[str, float] = defaultdict(float)
        self._flow, self._stage, self._since = "", "", 0.0

    def emit(self, record: logging.LogRecord) -> None:
        self._begin(f"{self._flow}: {record.msg.partition(' %')[0]}")

    @contextmanager
    def flow(self, name: str) -> Iterator[None]:
        started = self._since = time.perf_counter()
        self._flow = self._stage = name
        progress.setLevel(logging.INFO)
        progress.addHandler(self)
        yield
        progress.removeHandler(self)
        self._begin("")
        self.flows[name] = self._since - started

    def _begin(self, stage: str) -> None:
        now = time.perf_counter()
        self.stages[self._stage] += now - self._since
        self._stage, self._since = stage, now


@contextmanager
def warm(folder: Path, case: Case) -> Iterator[Live]:
    """Yields what measures a case, once Prefect and Ray are up and the flows have imported what they need."""
    with warm_servers(init(folder / "servers", case.source, case.task, case.settings)) as servers:
        live = partial(_live, folder, {**POOL, "servers.prefect": servers["prefect"]})
        live(case)
        yield live


def _live(folder: Path, settings: Mapping[str, Any], case: Case) -> dict[str, Any]:
    # Under a new name, since MLflow keeps a database open for as long as the process lives.
    timer, root = _Stages(), Path(mkdtemp(dir=folder))
    with peak_memory() as memory:
        with timer.flow("init"):
            shards = Shards.open(init(root, case.source, case.task, {**settings, **case.settings}).shards)
        if case.trains:
            with timer.flow("train"):
                train(root)
        before = _records(shards)
        theirs = pq.read_table(shards.files[1], columns=["subject"], filters=[("split", "=", "train")])["subject"]
        subject = theirs[0].as_py()
        with timer.flow("request"):
            file_requests(Workspace.open(root), [DeletionRequest(RequestKind.SUBJECT, subject, date.today())])
        with timer.flow("erase"):
            erased = erase(root)
        if case.verifies:
            with timer.flow("verify"):
                assert not any(verify(root).values())
    shards, [request] = Shards.open(shards.folder), erased.requests
    assert request.state is RequestState.CLOSED
    assert [version.method for version in erased.versions] == ["exact"] * case.trains
    assert before - _records(shards) == theirs.to_pylist().count(subject) == request.records
    assert not len(pq.read_table(shards.files, columns=["subject"], filters=[("subject", "=", subject)]))
    largest_shard = max(path.stat().st_size for path in shards.files)
    shutil.rmtree(root)
    return {
        "records": before,
        "clients": len(shards.clients),
        "largest_shard_bytes": largest_shard,
        "seconds": sum(timer.flows.values()),
        "flows": timer.flows,
        "stages": dict(timer.stages),
        **memory,
    }


def _records(shards: Shards) -> int:
    return sum(pq.read_metadata(path).num_rows for path in shards.files)
