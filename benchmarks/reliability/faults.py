"""Stop an erasure at one moment, by SIGKILL or a full disk, and check that the next one finishes it."""

import os
import random
import shutil
import signal
import subprocess
import sys
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from prefect import Task

from benchmarks.reliability.bench import Bench, Died, Raised, file, in_process
from rescind.backends.workspace import Workspace
from rescind.flows.erase import erase_flow

TARGETS = [("client", "client-3"), ("subject", "subject-4."), ("record", "record-10.")]
_CHANGES = {"os.rename", "os.remove", "os.rmdir", "os.link", "shutil.copyfile", "subprocess.Popen"}


@dataclass(frozen=True)
class Moment:
    kind: str
    """A step's `boundary`, a `change` to a file, or a `time` in seconds."""
    at: float


def erase_until(root: Path, moment: Moment | None, fault: Callable[[], None]) -> dict[str, float]:
    """Runs in a process of its own. Returns how many moments of each kind there were."""
    seen, started = Counter(), time.perf_counter()

    def reach(kind: str) -> None:
        seen[kind] += 1
        if moment == Moment(kind, seen[kind]):
            fault()

    def on_event(event: str, arguments: tuple[Any, ...]) -> None:
        if event in _CHANGES or (event == "open" and str(root) in str(arguments[0]) and arguments[2] & os.O_CREAT):
            reach("change")

    def run_step(*arguments: Any, **options: Any) -> Any:
        reach("boundary")
        result = call(*arguments, **options)
        reach("boundary")
        return result

    call, Task.__call__ = Task.__call__, run_step
    sys.addaudithook(on_event)
    if moment and moment.kind == "time":
        threading.Timer(moment.at, fault).start()
    erase_flow(str(root))
    return {**seen, "time": time.perf_counter() - started}


class Trials:
    def __init__(self, bench: Bench, seed: int) -> None:
        self.bench, self._random = bench, random.Random(seed)
        self._template = bench.trained("template")
        file(self._template, TARGETS)
        self._fresh = in_process(partial(bench.scores, bench.trained("fresh", TARGETS)))
        with self._copy(bench.folder) as root:
            self._counts = in_process(partial(erase_until, root, None, _kill))

    def boundaries(self) -> list[Moment]:
        return [Moment("boundary", number) for number in range(1, self._counts["boundary"] + 1)]

    def drawn(self, kind: str, count: int) -> list[Moment]:
        """One from each of `count` equal stretches of the run."""
        places = [(stretch + self._random.random()) / count * self._counts[kind] for stretch in range(count)]
        return [Moment(kind, place if kind == "time" else int(place) + 1) for place in places]

    def kill(self, *moments: Moment) -> dict[str, Any]:
        """With more than one moment, the run that should finish the job is killed too."""
        with self._copy(self.bench.folder) as root:
            stopped = 0
            for moment in moments:
                try:
                    in_process(partial(erase_until, root, moment, _kill))
                except Died:
                    stopped += 1
                states = in_process(partial(self._check_stopped, root))
            return self._finished(root, fault="kill", moments=moments, stopped=stopped, states=states)

    def fill_disk(self, moment: Moment) -> dict[str, Any]:
        with _small_disk(self.bench.folder / "disk") as disk, self._copy(disk) as root:
            error = None
            try:
                in_process(partial(erase_until, root, moment, partial(_fill, disk / "filler")))
            except Raised as raised:
                error = raised.args[0]
            (disk / "filler").unlink(missing_ok=True)
            states = in_process(partial(self._check_stopped, root))
            facts = {"moments": [moment], "stopped": int(error is not None), "error": error, "states": states}
            return self._finished(root, fault="full disk", **facts)

    def _check_stopped(self, root: Path) -> list[str]:
        self.bench.check_nothing_is_claimed_early(root, TARGETS)
        self.bench.scores(root)
        return sorted({str(request.state) for request in Workspace.open(root).ledger.requests()})

    def _finished(self, root: Path, moments: list[Moment], **facts: Any) -> dict[str, Any]:
        def finish() -> float:
            erase_flow(str(root))
            return self.bench.check_finished(root, TARGETS, 2, self._fresh)

        described = {"method": self.bench.method, "moments": list(map(vars, moments)), **facts}
        try:
            return described | {"difference": in_process(finish)}
        except Raised as raised:
            return described | {"failure": raised.args[1]}

    @contextmanager
    def _copy(self, folder: Path) -> Iterator[Path]:
        root = shutil.copytree(self._template, folder / "trial", symlinks=True)
        yield root
        shutil.rmtree(root)


def _kill() -> None:
    os.killpg(0, signal.SIGKILL)


def _fill(filler: Path) -> None:
    with suppress(OSError), filler.open("wb", buffering=0) as written:
        while True:
            written.write(bytes(2**16))


@contextmanager
def _small_disk(folder: Path) -> Iterator[Path]:
    folder.mkdir(exist_ok=True)
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=32m", "tmpfs", folder], check=True)
    try:
        yield folder
    finally:
        subprocess.run(["umount", "--lazy", folder], check=True)
