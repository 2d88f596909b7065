"""The resident worker: one thread for a workspace, which keeps its libraries, keys and clients between runs."""

import contextvars
import logging
import threading
import time
import traceback
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from queue import Empty, SimpleQueue
from typing import Any

from ..backends.ledger.ledger import now
from ..backends.params_file import read_params
from ..backends.versioning import was_interrupted
from ..backends.warm import forget_files
from ..backends.workspace import Workspace
from ..domain.progress import progress
from ..domain.requests import RequestState
from ..service.failures import note_failure, reason_of
from ..service.near_spellings import warm_id_indexes
from ..service.status import has_work
from ..tasks.context import Run
from ..tasks.data.ingest import check_settings_unchanged
from ..tasks.erasure.warm_up import warm_up
from ..tasks.residence import Residence, residing_here
from .erase import Erased, erase_flow
from .verify import verify

WAIT_FOR_OTHER_RUN = 3600
_POLL_SECONDS, _RETRY_SECONDS, _RUNS_REMEMBERED = 1, 60, 20


@dataclass
class Activity:
    what: str
    by: str | None
    state: str = "waiting"
    """Then running, and done or failed."""
    started: str | None = None
    seconds: float | None = None
    message: str | None = None
    """The step at work, or why it failed."""


class Worker:
    def __init__(self, residence: Residence) -> None:
        self.workspace, self._residence = residence.workspace, residence
        self.activities = deque[Activity](maxlen=_RUNS_REMEMBERED)
        self._jobs = SimpleQueue[tuple[Activity, Callable[[], Any], Future[Any]] | None]()
        self._tried, self._retry_at, self._is_stopping, self._has_cooled = None, 0.0, False, False

    @contextmanager
    def running(self) -> Iterator["Worker"]:
        """Its flows report to the Prefect server that is connected now. A run in progress is given time to end."""
        thread = threading.Thread(target=contextvars.copy_context().run, args=[self._work], daemon=True)
        self.submit("Warm up", None, self._warm_up)
        thread.start()
        try:
            yield self
        finally:
            self._is_stopping = True
            self.wake()
            thread.join(_RETRY_SECONDS)

    def wake(self) -> None:
        self._jobs.put(None)

    def submit(self, what: str, by: str | None, work: Callable[[], Any]) -> Future[Any]:
        """Runs it under the workspace's lock, after the jobs that wait."""
        self.activities.append(activity := Activity(what, by))
        self._jobs.put((activity, work, future := Future()))
        return future

    def erase(self, by: str | None) -> None:
        self._submit_once("Erase", by, self._erase)

    def verify(self, by: str) -> None:
        self._submit_once("Verify", by, self._verify)

    def _submit_once(self, what: str, by: str | None, work: Callable[[], Any]) -> None:
        if not any((one.what, one.state) == (what, "waiting") for one in list(self.activities)):
            self.submit(what, by, work)

    def _work(self) -> None:
        while not self._is_stopping:
            with suppress(Empty):
                if job := self._jobs.get(timeout=_POLL_SECONDS):
                    self._run(*job)
            with trying():
                self._residence.let_go_of_old_rows()
                if self._jobs.empty() and self._has_new_work():
                    self.erase(None)
                elif self._jobs.empty() and self._has_cooled:
                    self._has_cooled = False
                    warm_id_indexes(self.workspace)

    def _run(self, activity: Activity, work: Callable[[], Any], future: Future[Any]) -> None:
        started = time.perf_counter()
        try:
            with self.workspace.locked(WAIT_FOR_OTHER_RUN), residing_here(self._residence), _showing_progress(activity):
                if not future.set_running_or_notify_cancel():
                    activity.state, activity.message = "failed", "It waited too long, and was not started."
                    return
                activity.state, activity.started, started = "running", now(), time.perf_counter()
                result = work()
            activity.state, activity.message = "done", None
            if isinstance(result, Erased) and result.failed:
                activity.state, activity.message = "failed", "No result passed the gate."
            future.set_result(result)
        except Exception as error:
            traceback.print_exception(error)
            activity.state, activity.message = "failed", reason_of(error)
            # Its frames hold the run's rows.
            traceback.clear_frames(error.__traceback__)
            if not future.cancelled():
                future.set_exception(error)
        activity.seconds = round(time.perf_counter() - started, 2)

    def _has_new_work(self) -> bool:
        """A request that a run could not serve is tried again only when something has changed, or after a failure."""
        params, ledger = read_params(self.workspace.params_file), self.workspace.ledger
        is_owed = any(request.is_committed for request in ledger.requests(RequestState.OPEN))
        is_wanted = is_owed or (
            params.schedule.immediately and (has_work(self.workspace) or was_interrupted(self.workspace))
        )
        return is_wanted and (self._situation() != self._tried or 0 < self._retry_at < time.monotonic())

    def _situation(self) -> object:
        snapshot = self.workspace.ledger.snapshot()
        pending = snapshot.in_state(RequestState.OPEN, RequestState.HELD, RequestState.DATA_ERASED)
        live = [version and version.number for version in (snapshot.champion, snapshot.challenger)]
        return [(request.id, request.state) for request in pending], live, self.workspace.params_file.stat().st_mtime_ns

    def _erase(self) -> Erased:
        # As it was before the run, since a request may arrive during it.
        self._tried, self._retry_at = self._situation(), time.monotonic() + _RETRY_SECONDS
        erased = erase_noting_failure(self.workspace)
        self._retry_at, self._has_cooled = 0, True
        return erased

    def _verify(self) -> None:
        # It must read the files themselves, and not what this process remembers of them.
        self._residence.release()
        forget_files(everything=True)
        with residing_here(None):
            verify(self.workspace.root)
        self._warm_up()

    def _warm_up(self) -> None:
        warm_id_indexes(self.workspace)
        with Run.open(str(self.workspace.root)) as run:
            warm_up(run)


def erase_noting_failure(workspace: Workspace) -> Erased:
    """An unattended run leaves any failure in the history of the requests that wait."""
    try:
        with workspace.locked(WAIT_FOR_OTHER_RUN):
            check_settings_unchanged(workspace, read_params(workspace.params_file))
            return erase_flow(str(workspace.root))
    except Exception as error:
        note_failure(workspace.ledger, error)
        raise


@contextmanager
def trying() -> Iterator[None]:
    """One duty that fails must not keep the others from running."""
    try:
        yield
    except Exception as error:
        progress.warning("%s It will be tried again", reason_of(error))


@contextmanager
def _showing_progress(activity: Activity) -> Iterator[None]:
    thread = threading.get_ident()

    def note(record: logging.LogRecord) -> bool:
        if record.thread == thread:
            activity.message = record.getMessage()
        return True

    progress.addFilter(note)
    try:
        yield
    finally:
        progress.removeFilter(note)
