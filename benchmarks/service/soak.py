"""Many callers file tickets while the service is killed again and again. Each must complete exactly once.

RESCIND_DATA=FOLDER python -m benchmarks.service.soak
"""

import argparse
import json
import random
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import httpx
import pandas as pd

from benchmarks.recording import write_result
from benchmarks.service.running import COLUMNS, Service, stays, trained
from benchmarks.speed.commands import rescind

CALLERS, ROWS = 20, 10_000
STAGES = ("Serving", "Resolving", "Building", "Unlearning", "Auditing", "The gate", "Registering", "Purging")
"""Kills at a drawn time would nearly all land in the start-up, which is far longer than an erasure."""


def file_until_answered(service: Service, number: int, patient: str, turn: threading.Semaphore) -> list[str]:
    """Twice, as a caller does that has lost the answer. Returns the ids that it was given."""
    turn.acquire()
    ids: list[str] = []
    while len(ids) < 2:
        with suppress(httpx.HTTPError):
            reply = service.api.post("/tickets", json={"reference": f"case-n{number}", "subjects": [patient]})
            ids.append(reply.raise_for_status().json()["id"])
        time.sleep(0.2)
    return ids


def await_stage(service: Service, stage: str) -> None:
    deadline = time.monotonic() + 180
    while not any(line.startswith(stage) for _, line in service.progress):
        if time.monotonic() > deadline:
            raise SystemExit(f"The service did not get to {stage}: {service.progress[-3:]}")
        time.sleep(0.02)


def soak(folder: Path, frame: pd.DataFrame, tickets: int, kills: int, settings: dict[str, Any]) -> dict[str, Any]:
    draws = random.Random(0)
    patients = frame.patient_nbr.drop_duplicates().sample(tickets, random_state=0).astype(str).tolist()
    # Every tenth names nobody.
    patients = [patient if place % 10 else f"nobody-{place}" for place, patient in enumerate(patients)]
    trained(frame, root := folder / "served", settings)
    service, turn, memory, killed_in = Service(root), threading.Semaphore(0), [], Counter[str]()
    with ThreadPoolExecutor(CALLERS) as callers:
        calls = [callers.submit(file_until_answered, service, *case, turn) for case in enumerate(patients)]
        for _ in range(kills):
            service.progress.clear()
            service.start()
            turn.release(tickets // (kills + 1))
            await_stage(service, draws.choice(STAGES))
            time.sleep(draws.uniform(0, 0.3))
            memory.append(service.megabytes())
            killed_in[service.progress[-1][1].partition(" at ")[0]] += 1
            service.kill()
        service.start()
        turn.release(tickets)
        given = [call.result() for call in calls]
    try:
        while service.api.get("/tickets", params={"state": "completed", "limit": 1}).json()["total"] < tickets:
            time.sleep(2)
        service.wait_until_idle()
        stored = service.api.get("/tickets", params={"limit": 1}).json()["total"]
        answers = [service.api.get(f"/tickets/{ids[0]}/receipts").json() for ids in given]
    finally:
        service.stop()
    status = json.loads(rescind("-C", root, "status", "--json").output)
    champion = json.loads(rescind("-C", root, "lineage", "champion", "--json").output)
    fresh = trained(frame[~frame.patient_nbr.astype(str).isin(patients)], folder / "fresh", settings)
    rescind("-C", root, "verify")
    return {
        "tickets stored": stored,
        "tickets with one id": sum(len(set(ids)) == 1 for ids in given),
        "tickets with one answer": sum(len(found) == 1 for found in answers),
        "different answers": len({found[0]["signature"] for found in answers}),
        "requests": {state: count for state, count in status["requests"].items() if count},
        "versions": len(status["versions"]),
        "equals a fresh workspace": champion["model_digest"] == fresh["model_digest"],
        "killed after": killed_in,
        "megabytes before each kill": memory,
    }


def main() -> None:
    argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter).parse_args()
    with TemporaryDirectory() as folder:
        print(result := soak(Path(folder), stays(ROWS), 1000, 20, COLUMNS))
    write_result("service-soak", result, callers=CALLERS, rows=ROWS)


if __name__ == "__main__":
    main()
