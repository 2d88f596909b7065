"""Long work: progress goes to the terminal, and the libraries' own output to a log file."""

import logging
import os
import signal
import sys
import time
import traceback
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any

from ..domain.errors import RescindError, RunFailed
from ..domain.progress import progress
from .output import printable

if TYPE_CHECKING:
    from ..backends.workspace import Workspace

_SECONDS_BETWEEN_TICKS = 5


class _Progress(logging.StreamHandler):
    def __init__(self, stream: IO[str]) -> None:
        super().__init__(stream)
        self._started = self._last = time.monotonic()

    def emit(self, record: logging.LogRecord) -> None:
        now = time.monotonic()
        if record.levelno > logging.DEBUG or now - self._last >= _SECONDS_BETWEEN_TICKS:
            self._last = now
            print(f"{now - self._started:4.0f} s  {printable(record.getMessage())}", file=self.stream, flush=True)


@contextmanager
def working(log_file: Path | None) -> Iterator[None]:
    """Without a log file, as before a workspace exists, the libraries' output is dropped."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with ExitStack() as stack:
        terminal = stack.enter_context(os.fdopen(os.dup(2), "w", errors="replace"))
        log = stack.enter_context((log_file or Path(os.devnull)).open("a"))
        stack.enter_context(_redirected(log))
        progress.handlers, progress.propagate = [_Progress(terminal)], False
        progress.setLevel(logging.DEBUG)
        stack.callback(progress.handlers.clear)
        try:
            yield
        except (RescindError, OSError):
            raise
        except Exception as error:
            if log_file is None:
                raise
            traceback.print_exc()
            raise RunFailed(f"Unexpected {type(error).__name__}: {error}\nThe traceback is in {log_file}.") from None


@contextmanager
def _redirected(log: IO[str]) -> Iterator[None]:
    """Redirect the output by file descriptor, which catches native code and child processes too."""
    saved = {descriptor: os.dup(descriptor) for descriptor in (1, 2)}
    sys.stdout.flush()
    for descriptor in saved:
        os.dup2(log.fileno(), descriptor)
    try:
        yield
    finally:
        sys.stdout.flush()
        sys.stderr.flush()
        for descriptor, original in saved.items():
            os.dup2(original, descriptor)
            os.close(original)


@contextmanager
def running_flow(workspace: "Workspace", settings: Mapping[str, Any] | None = None) -> Iterator[None]:
    """Like `working`. Prefect's server and Ray's workers start while the caller is still importing the flow."""
    from ..backends.params_file import read_params
    from ..backends.prefect.server import prefect_server
    from ..backends.ray.runtime import ray_runtime
    from ..backends.ray.warm_up import warm_up
    from ..domain.sites import Role

    pool = read_params(workspace.params_file, settings).pool
    with workspace.locked(), working(workspace.log_file), prefect_server(workspace), ExitStack() as stack:
        if pool.backend == "ray" and workspace.role is Role.WHOLE:
            progress.info("Starting Ray" if pool.address is None else "Joining Ray")
            stack.enter_context(ray_runtime(pool.address, workspace.spill))
            warm_up(pool)
        progress.info("Loading")
        yield
