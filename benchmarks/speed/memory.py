"""The peak memory of a process and all that it starts, sampled by one more process, which does not count itself."""

import os
import select
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

import psutil

SECONDS_BETWEEN_SAMPLES = 0.1


@contextmanager
def peak_memory() -> Iterator[dict[str, int]]:
    """Filled when the block ends.

    `peak_bytes` adds up resident sizes, so a library that processes share counts for each of them.
    `proportional_bytes` counts it once. That is slow to read, so it is read only as the peak rises.
    """
    found: dict[str, int] = {}
    with subprocess.Popen([sys.executable, "-P", __file__], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as sampler:
        yield found
        found["peak_bytes"], found["proportional_bytes"] = map(int, sampler.communicate()[0].split())


def _total(root: psutil.Process, size: Callable[[psutil.Process], int]) -> int:
    total = 0
    for process in (root, *root.children(recursive=True)):
        with suppress(psutil.NoSuchProcess):
            if process.pid != os.getpid() and not _is_starting_a_program(process):
                total += size(process)
    return total


def _is_starting_a_program(process: psutil.Process) -> bool:
    """Between fork and exec, a child shows all of its parent's memory as its own."""
    parent = process.parent()
    return parent is not None and process.cmdline() == parent.cmdline()


if __name__ == "__main__":
    measured = psutil.Process(os.getppid())
    peak = proportional = read_at = 0
    while True:
        peak = max(peak, _total(measured, lambda process: process.memory_info().rss))
        if peak > 1.02 * read_at:
            read_at, proportional = (
                peak,
                max(proportional, _total(measured, lambda process: process.memory_full_info().pss)),
            )
        if select.select([sys.stdin], [], [], SECONDS_BETWEEN_SAMPLES)[0]:
            break
    print(peak, proportional)
