"""A FLARE server and its sites on this machine. FLARE probes the network, so it runs only where there is none."""

import os
import signal
import socket
import subprocess
import sys
import sysconfig
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from ruamel.yaml import YAML

PROGRAMS = Path(sysconfig.get_path("scripts"))
ADMIN = "rescind@example.org"
_PROJECT = Path(__file__).parents[2] / "infra" / "flare" / "project.yml"
_LOOPBACK_UP = 'PATH="$PATH:/usr/sbin:/sbin" ip link set lo up && exec "$@"'
WITHOUT_NETWORK = ["unshare", "--map-root-user", "--net", "sh", "-c", _LOOPBACK_UP, "sh"]


def has_only_loopback() -> bool:
    return Path("/proc/self/net/route").read_text().count("\n") <= 1 and not any(
        name.startswith(("e", "w")) for _, name in socket.if_nameindex()
    )


def provision(folder: Path, sites: Sequence[str]) -> Path:
    """Returns the folder of the kits."""
    if not has_only_loopback():
        sys.exit("FLARE is run only in a network namespace that has loopback alone.")
    project = YAML().load(_PROJECT)
    server, *_, admin = project["participants"]
    server["name"] = "localhost"
    project["participants"] = [server, *({"name": name, "type": "client", "org": name} for name in sites), admin]
    YAML().dump(project, folder / "project.yml")
    command = [PROGRAMS / "nvflare", "provision", "-p", "project.yml", "-w", "kits"]
    subprocess.run(command, cwd=folder, check=True, stdout=subprocess.DEVNULL, env={**os.environ, "HOME": str(folder)})
    return folder / "kits" / "rescind" / "prod_00"


def hiding(folders: Sequence[Path]) -> list[str]:
    """What to put before a command, to run it in a mount namespace in which these folders are empty."""
    script = 'while [ "$1" != -- ]; do mount -t tmpfs none "$1" || exit; shift; done; shift; exec "$@"'
    return ["unshare", "--mount", "sh", "-c", script, "sh", *map(str, folders), "--"]


class Daemon:
    def __init__(self, command: Sequence[object], log: Path, **environment: str) -> None:
        with log.open("a") as file:
            self._process = subprocess.Popen(
                [*map(str, command)], stdout=file, stderr=file, process_group=0, env=os.environ | environment
            )

    def kill(self) -> None:
        import psutil

        with suppress(psutil.NoSuchProcess):
            for process in (parent := psutil.Process(self._process.pid), *parent.children(recursive=True)):
                with suppress(psutil.NoSuchProcess):
                    process.send_signal(signal.SIGKILL)
        self._process.wait()


def await_text(log: Path, text: str, times: int = 1, seconds: float = 180) -> None:
    give_up = time.monotonic() + seconds
    while not (log.exists() and log.read_text().count(text) >= times):
        if time.monotonic() > give_up:
            raise TimeoutError(f"{log} does not say {text!r}:\n{log.read_text()[-3000:] if log.exists() else ''}")
        time.sleep(0.02)


SERVER_IS_UP, SITE_IS_UP = "Server started", "Successfully registered client"
