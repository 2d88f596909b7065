"""Peak memory of EASE's decomposition, on a million weights and 1,000 stored updates. Writes 4 GB of temporary files.

python -m benchmarks.speed.decomposition
"""

import argparse
import multiprocessing
import re
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch

from benchmarks.recording import write_result
from benchmarks.speed.stopwatch import timed
from benchmarks.speed.stored_updates import StoredUpdates, decomposed

TARGET_GB = 2


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--short", action="store_true", help="Tiny sizes. Prints, and writes no file.")
    options = parser.parse_args()
    with TemporaryDirectory() as folder:
        stored = StoredUpdates(Path(folder), 200, 50, 10) if options.short else StoredUpdates(Path(folder))
        stored.write()
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as fresh:
            result = fresh.submit(measure, stored).result()
    print(result)
    if not options.short:
        write_result("speed-decomposition", {"target_gb": TARGET_GB, "threads": 1, **result})


def measure(stored: StoredUpdates) -> dict[str, Any]:
    """In a process of its own, which wrote none of the updates."""
    torch.set_num_threads(1)
    erasure, before = stored.erasure(), _peak_gb()
    subspaces, seconds = timed(lambda: decomposed(erasure), time.perf_counter)
    return {
        "weights": len(erasure.model.weights),
        "updates": len(erasure.state_store.names("history/updates")),
        "stored_gb": erasure.state_store.size("history/updates") / 1e9,
        "seconds": seconds,
        "peak_before_gb": before,
        "peak_gb": _peak_gb(),
        "largest_error": stored.largest_error(subspaces),
    }


def _peak_gb() -> float:
    """Resident, mapped files included. `getrusage` would give the parent's peak, if that is higher."""
    return int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0]) * 1024 / 1e9


if __name__ == "__main__":
    main()
