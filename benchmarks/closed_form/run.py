"""The kernel and CCA heads, with default params: accuracy, the cost of an erasure, and 200 erasures in a row.

RESCIND_DATA=FOLDER python -m benchmarks.closed_form.run [PART ...]
"""

import argparse
from collections.abc import Callable, Sequence
from typing import Any

import pyarrow as pa
from threadpoolctl import threadpool_limits

from benchmarks.closed_form import accuracy, erasures
from benchmarks.recording import write_result

REPORTED_SEEDS = (0, 1, 2, 3, 4)
"""The heads were designed on seeds from 100, on these same data sets."""
PARTS: dict[str, Callable[[Sequence[int]], dict[str, Any]]] = {
    "tables": accuracy.on_tables,
    "pairs": lambda seeds: accuracy.on_pairs(seeds[:3]),
    "speed": lambda seeds: erasures.one_person(100_000, seeds[0]),
    "million": lambda seeds: erasures.one_person(1_000_000, seeds[0]),
    "sequence": lambda seeds: erasures.in_a_row(seeds[0]),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(PARTS), help=f"Any of {', '.join(PARTS)}.")
    parser.add_argument("--seeds", nargs="+", type=int, help="Other seeds than the reported ones. Writes no file.")
    options = parser.parse_args()
    pa.set_cpu_count(1)
    for part in options.parts:
        with threadpool_limits(1):
            result = PARTS[part](options.seeds or REPORTED_SEEDS)
        print(part, result, flush=True)
        if not options.seeds:
            write_result(f"closed-form-{part}", result, threads=1)


if __name__ == "__main__":
    main()
