"""`rescind serve` in a process of its own, and a caller of its API."""

import json
import os
import re
import signal
import socket
import subprocess
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

import httpx
import pandas as pd
import psutil

from benchmarks.common import read_data
from benchmarks.speed.commands import rescind
from benchmarks.speed.diabetes import SETTINGS

COLUMNS = {key: value for key, value in SETTINGS.items() if key != "model.head"}


def stays(rows: int) -> pd.DataFrame:
    """diabetes130, repeated under new ids if need be."""
    once = read_data("diabetes130.parquet").to_pandas()
    copies = (once.assign(patient_nbr=once.patient_nbr + copy * 10**9) for copy in range(-(-rows // len(once))))
    return pd.concat(copies, ignore_index=True)[:rows].assign(encounter_id=range(rows))


def trained(frame: pd.DataFrame, root: Path, settings: dict[str, Any]) -> dict[str, Any]:
    """A workspace with the default model, which erases as requests arrive. Returns its first version."""
    frame.to_parquet(source := root.with_suffix(".parquet"))
    options = (f"--set={key}={value}" for key, value in settings.items())
    rescind("init", root, "--data", source, "--set=schedule.immediately=true", *options)
    return json.loads(rescind("-C", root, "train", "--json").output)


class Service:
    def __init__(self, root: Path) -> None:
        with socket.create_server(("127.0.0.1", 0)) as free:
            self._port = free.getsockname()[1]
        token = json.loads(
            rescind("-C", root, "token", "add", f"port {self._port}", "--role", "officer", "--json").output
        )
        self.root, self.progress = root, list[tuple[float, str]]()
        headers = {"Authorization": f"Bearer {token['token']}"}
        self.api = httpx.Client(
            base_url=f"http://127.0.0.1:{self._port}/api/v1", headers=headers, timeout=300, trust_env=False
        )

    def start(self) -> None:
        command = [Path(sys.executable).with_name("rescind"), "-C", self.root, "serve", "--port", str(self._port)]
        self.process = process = subprocess.Popen(command, stderr=subprocess.PIPE, text=True, process_group=0)

        def listen() -> None:
            for line in process.stderr or ():
                self.progress.append((time.perf_counter(), re.sub(r"^ *\d+ s  ", "", line.strip())))

        threading.Thread(target=listen, daemon=True).start()
        while process.poll() is None:
            with suppress(httpx.TransportError):
                self.api.get("/me").raise_for_status()
                return
            time.sleep(0.1)
        raise SystemExit(f"The service did not start: {self.progress[-3:]}")

    def wait_until_idle(self) -> None:
        while {run["state"] for run in self.api.get(f"/workspaces/{self.root.name}").json()["runs"]} & {
            "waiting",
            "running",
        }:
            time.sleep(0.5)

    def family(self) -> list[psutil.Process]:
        return [process := psutil.Process(self.process.pid), *process.children(recursive=True)]

    def megabytes(self) -> float:
        """Of all its processes, with shared pages counted once."""
        total = 0
        for member in self.family():
            with suppress(psutil.Error):
                total += member.memory_full_info().pss
        return total / 1e6

    def kill(self) -> None:
        """As a power cut would, but for what the system has yet to write to disk."""
        family = self.family()
        for member in family:
            with suppress(psutil.Error):
                member.kill()
        self.process.wait()
        psutil.wait_procs(family, 5)

    def stop(self) -> None:
        os.kill(self.process.pid, signal.SIGTERM)
        self.process.wait()
