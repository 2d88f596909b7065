"""What a workspace leaves on the nodes of a Ray cluster: cached features, and objects that Ray spilled to disk.

The functions that run on the nodes load no torch.
"""

import json
import mmap
import secrets
import socket
import time
from collections.abc import Collection, Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ...domain.errors import RunFailed

_TOKEN_FILE = "node"
_SPILL_FLAG = "--fallback_directory="
_ANSWER_SECONDS = 600
_SECONDS_FOR_RAY_TO_DELETE = 10


@dataclass(frozen=True)
class Leftovers:
    host: str
    tokens: frozenset[str]
    """The tokens of the cache folders that the node has."""
    features: int
    spill_files: int
    in_use: int
    """Spill files that only Ray may delete, because they can hold another job's objects too."""


def mark_of(workspace_id: str) -> bytes:
    """Travels inside every object, so that a spill file can be told from other jobs' files."""
    return f"rescind workspace {workspace_id}".encode()


def claim_cache(folder: str) -> tuple[str, str]:
    """Runs on a node. Returns the token by which that folder is known from now on, and the node's name."""
    token_file = Path(folder, _TOKEN_FILE)
    token_file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    draft = token_file.with_suffix(f".{(token := secrets.token_hex(6))}")
    draft.write_text(token)
    # The first of the node's actors wins.
    with suppress(FileExistsError):
        token_file.hardlink_to(draft)
    draft.unlink()
    return token_file.read_text(), socket.gethostname()


def sweep_nodes(mark: bytes, folders: Collection[str], kept: Collection[str], *, delete: bool) -> list[Leftovers]:
    """On every live node, find the marked spill files, and the cached features whose names are not kept."""
    import ray
    from ray.exceptions import NodeDiedError, RayError, TaskUnschedulableError
    from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

    alive = [node["NodeID"] for node in ray.nodes() if node["Alive"]]
    sweep: Any = ray.remote(num_cpus=0)(_sweep)
    calls = [
        sweep.options(scheduling_strategy=NodeAffinitySchedulingStrategy(node, soft=False)).remote(
            mark, folders, kept, alive, delete
        )
        for node in alive
    ]
    found = []
    for call in calls:
        try:
            # Ray takes a while to notice that a node has left.
            with suppress(NodeDiedError, TaskUnschedulableError):
                found.append(ray.get(call, timeout=_ANSWER_SECONDS))
        except RayError as error:
            raise RunFailed(f"A Ray node could not be searched: {str(error).strip().splitlines()[-1]}") from error
    return found


def _sweep(mark: bytes, folders: Iterable[str], kept: Collection[str], alive: list[str], delete: bool) -> Leftovers:
    tokens = [path.read_text() for folder in folders if (path := Path(folder, _TOKEN_FILE)).is_file()]
    features = [path for folder in folders for path in Path(folder).glob("*/*") if path.name not in kept]
    spilled = _spill_files(mark)
    in_use = [path for path in spilled if path.parent.name.rpartition("_")[2] in alive]
    abandoned = [path for path in spilled if path not in in_use]
    for path in (*features, *abandoned) if delete else ():
        path.unlink(missing_ok=True)
    give_up = time.monotonic() + _SECONDS_FOR_RAY_TO_DELETE
    while (in_use := list(filter(Path.exists, in_use))) and time.monotonic() < give_up:
        time.sleep(0.2)
    return Leftovers(socket.gethostname(), frozenset(tokens), len(features), len(abandoned), len(in_use))


def _spill_files(mark: bytes) -> list[Path]:
    """The marked spill files of this Ray, and of earlier ones on the node."""
    import psutil
    import ray
    from ray._private.state import state

    # No API tells a worker where its node spills. Its raylet is given the same folder under this flag.
    arguments = [
        word for parent in psutil.Process().parents() if parent.name() == "raylet" for word in parent.cmdline()
    ]
    [given] = [word.removeprefix(_SPILL_FLAG) for word in arguments if word.startswith(_SPILL_FLAG)]
    # That is only the first of several, which the cluster's settings list.
    config = json.loads(state.get_system_config().get("object_spilling_config") or "{}")
    listed = config.get("params", {}).get("directory_path", [])
    others = map(Path, [listed] if isinstance(listed, str) else listed)
    folders = {Path(given), *others, *Path(ray.get_runtime_context().get_temp_dir()).glob("session_2*")}
    return [path for folder in folders for path in folder.glob("ray_spilled_objects*/*") if _holds(path, mark)]


def _holds(path: Path, mark: bytes) -> bool:
    # Ray may delete a file at any time, and an empty one cannot be mapped.
    with suppress(FileNotFoundError, ValueError), path.open("rb") as file:
        return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ).find(mark) >= 0
    return False
