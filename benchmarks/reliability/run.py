"""Kill erasures, fill their disk, and soak a workspace in requests. Exits 1 if anything is lost or left.

    unshare --map-root-user --mount python -m benchmarks.reliability.run

The namespace lets it mount a small disk. `--short` is what the tests run: it prints its result, and writes no file.
"""

import argparse
import json
import sys
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from benchmarks.recording import write_result
from benchmarks.reliability.bench import SETTINGS, Bench
from benchmarks.reliability.faults import Trials
from benchmarks.reliability.soak import soak
from rescind.backends.prefect.server import prefect_server
from rescind.domain.params.data import BUNDLED_DIGITS
from rescind.flows.init import init


def all_faults(folder: Path, seed: int) -> Iterator[dict[str, Any]]:
    for method in SETTINGS:
        trials = Trials(Bench.of(folder / method, 1000, method), seed)
        if method == "exact":
            yield from map(trials.kill, trials.boundaries())
        yield from map(trials.kill, [*trials.drawn("change", 10), *trials.drawn("time", 6)])
        yield from map(trials.kill, trials.drawn("change", 3), trials.drawn("change", 6))
        yield from map(trials.fill_disk, trials.drawn("change", 8))


def some_faults(folder: Path, seed: int) -> Iterator[dict[str, Any]]:
    trials = Trials(Bench.of(folder / "retrain", 400, "retrain"), seed)
    yield trials.kill(*trials.boundaries()[8:10], *trials.boundaries()[3:4])
    yield trials.kill(*trials.drawn("change", 1))
    yield trials.fill_disk(trials.boundaries()[12])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--short", action="store_true")
    parser.add_argument("--seed", type=int, default=0)
    short, seed = vars(parser.parse_args()).values()
    with TemporaryDirectory() as name:
        folder, faults = Path(name), []
        host = init(folder / "prefect", BUNDLED_DIGITS)
        with prefect_server(host) as server, server.connected():
            for trial in (some_faults if short else all_faults)(folder, seed):
                print(trial, file=sys.stderr)
                faults.append(trial)
            records, requests, batches = (400, 30, 3) if short else (20_000, 1000, 50)
            soaked = soak(Bench.of(folder / "soak", records, "exact"), requests, batches, seed)
    result = {"seed": seed, "faults": faults, "soak": soaked}
    print(json.dumps(result)) if short else write_result("reliability", result)
    sys.exit(any("failure" in trial for trial in faults))


if __name__ == "__main__":
    main()
