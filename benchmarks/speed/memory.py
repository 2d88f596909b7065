"""The peak memory of a process and all that it starts, sampled by one more process, which does not count itself."""

import os
import select
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import psutil

SECONDS_BETWEEN_SAMPLES = 0.1


@contextmanager
def peak_memory() -> Iterator[dict[str, int]]:
    """Filled when the block ends. Resident sizes are added up, so a library that processes share counts for each."""
    found: dict[str, int] = {}
    with subprocess.Popen([sys.executable, "-P", __file__], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as sampler:
        yield found
        found["peak_bytes"] = int(sampler.communicate()[0])


def _resident_bytes(root: psutil.Process) -> int:
    total = 0
    for process in (root, *root.children(recursive=True)):
        with suppress(psutil.NoSuchProcess):
            if process.pid != os.getpid() and not _is_starting_a_program(process):
                total += process.memory_info().rss
    return total


def _is_starting_a_program(process: psutil.Process) -> bool:
    """Between fork and exec, a child shows all of its parent's memory as its own."""
    parent = process.parent()
    return parent is not None and process.cmdline() == parent.cmdline()


if __name__ == "__main__":
    measured = psutil.Process(os.getppid())
    peak = _resident_bytes(measured)
    while not select.select([sys.stdin], [], [], SECONDS_BETWEEN_SAMPLES)[0]:
        peak = max(peak, _resident_bytes(measured))
    print(peak)
