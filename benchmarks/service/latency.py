"""The time from a POST to its signed receipt, beside a cold `rescind erase`, on diabetes130 with the default model.

RESCIND_DATA=FOLDER python -m benchmarks.service.latency
"""

import argparse
import os
import time
from collections.abc import Iterator
from itertools import islice, pairwise
from pathlib import Path
from statistics import fmean, median
from tempfile import TemporaryDirectory
from typing import Any

from benchmarks.recording import write_result
from benchmarks.service.running import COLUMNS, Service, stays, trained
from benchmarks.speed.commands import rescind

ROWS, TICKETS, COLD_RUNS = 101_766, 21, 3
CLOSED, BATCHES = 3000, 30


def receipt_times(service: Service, patients: Iterator[str], tickets: int) -> dict[str, Any]:
    """One ticket at a time, each after the service has finished its bookkeeping for the last."""
    seconds, busy, stages, memory = [], [], [], []
    for patient in islice(patients, tickets):
        service.wait_until_idle()
        service.progress.clear()
        started = time.perf_counter()
        ticket = served(service, [patient])
        (receipt,) = service.api.get(f"/tickets/{ticket}/receipts").json()
        seconds.append((ended := time.perf_counter()) - started)
        if (receipt["method"], receipt["guarantee"]["kind"]) != ("exact", "exact"):
            raise SystemExit(f"The method was {receipt['method']}.")
        marks = [
            (started, "Filing, and starting the flow"),
            *(mark for mark in service.progress if mark[0] < ended),
            (ended, ""),
        ]
        stages.append({name: following - at for (at, name), (following, _) in pairwise(marks)})
        service.wait_until_idle()
        busy.append(service.api.get(f"/workspaces/{service.root.name}").json()["runs"][0]["seconds"])
        memory.append(service.megabytes())
    return {
        "median": median(seconds),
        "mean": fmean(seconds),
        "seconds": seconds,
        "median of the whole run": median(busy),
        "stages": {name: median(one.get(name, 0) for one in stages) for name in stages[-1]},
        "megabytes": memory,
    }


def served(service: Service, patients: list[str]) -> str:
    body = {"reference": f"case-{time.time_ns():x}", "subjects": patients}
    ticket = service.api.post("/tickets", json=body).raise_for_status().json()
    while ticket["state"] != "completed":
        time.sleep(0.05 if len(patients) == 1 else 0.5)
        ticket = service.api.get(f"/tickets/{ticket['id']}").raise_for_status().json()
    return ticket["id"]


def measure(root: Path, scale: int, tickets: int, *, with_history: bool) -> dict[str, Any]:
    frame = stays(ROWS * scale)
    patients = iter(frame.patient_nbr.drop_duplicates().sample(frac=1, random_state=0).astype(str))
    trained(frame, root, COLUMNS | {"federation.clients": 10 * scale})
    cold = []
    for patient in islice(patients, COLD_RUNS * (scale == 1)):
        rescind("-C", root, "request", "add", "--subject", patient)
        cold.append(rescind("-C", root, "erase").seconds)
    (service := Service(root)).start()
    try:
        result = {"cold erase": cold, "service": receipt_times(service, patients, tickets)}
        print(scale, result, flush=True)
        if with_history:
            for _ in range(BATCHES):
                served(service, list(islice(patients, CLOSED // BATCHES)))
            result["after closed requests"] = receipt_times(service, patients, tickets)
        return result
    finally:
        service.stop()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--short", action="store_true", help="Only the first size, with few tickets. Writes no file.")
    short = parser.parse_args().short
    os.environ.pop("OMP_NUM_THREADS", None)
    with TemporaryDirectory() as folder:
        result = {"once": measure(Path(folder, "once"), 1, 7 if short else TICKETS, with_history=not short)}
        if not short:
            result["ten times"] = measure(Path(folder, "ten-times"), 10, TICKETS, with_history=False)
            write_result("service-latency", {**result, "closed": CLOSED, "batches": BATCHES})
    print(result)


if __name__ == "__main__":
    main()
