"""Start Ray so that it stays on loopback, or join a cluster."""

import logging
import os
import site
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from ...domain.errors import InputError, RunFailed
from ..environment import environment

_CLUSTER_SWITCH = "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"
# A socket's path may have 107 bytes, and those below this folder take the rest.
_LONGEST_TEMP_FOLDER = 24
# The most that glibc raises these to by itself. Lower, an actor gives each call's memory back and faults it in again.
_KEEP_FREED_MEMORY = {"MALLOC_MMAP_THRESHOLD_": str(32 * 2**20), "MALLOC_TRIM_THRESHOLD_": str(64 * 2**20)}


@contextmanager
def ray_runtime(address: str | None = None, spill: Path | None = None) -> Iterator[None]:
    """Start Ray on loopback, or join a cluster. A Ray that is already running is used, and left running."""
    is_local = address is None or address.startswith(("127.", "localhost:"))
    if is_local:
        # Read once, on import. Despite its name, it keeps Ray on loopback on every system.
        os.environ[_CLUSTER_SWITCH] = "0"
    import ray
    from ray._private import ray_constants
    from ray._raylet import AuthenticationTokenLoader  # pyright: ignore[reportAttributeAccessIssue]

    if ray.is_initialized():
        yield
        return
    if is_local and ray_constants.ENABLE_RAY_CLUSTER:
        raise InputError(
            f"Ray was imported without {_CLUSTER_SWITCH}=0, so it would listen on the network. "
            "Set that variable first, or start Ray yourself."
        )
    # Under `uv run`, Ray would send the current folder to the nodes, and the source file with it.
    ray_constants.RAY_ENABLE_UV_RUN_RUNTIME_ENV = False
    parent = None if len(os.fsencode(tempfile.gettempdir())) <= _LONGEST_TEMP_FOLDER else "/tmp"
    with tempfile.TemporaryDirectory(prefix="rescind-", dir=parent, ignore_cleanup_errors=True) as folder:
        try:
            _start(Path(folder), spill) if address is None else _join(address)
            yield
        finally:
            ray.shutdown()
            # Ray would keep the token in memory, and the next start would write none for its other processes.
            AuthenticationTokenLoader.instance().reset_cache()


def _start(home: Path, spill: Path | None) -> None:
    import ray

    # Without this file in its home, Ray's head queries cloud metadata addresses even with usage statistics off.
    (home / "ray_bootstrap_config.yaml").write_text("{}")
    cache = os.environ.get("XDG_CACHE_HOME", str(Path.home() / ".cache"))
    models = os.environ.get("HF_HOME", f"{cache}/huggingface")
    folders = {"HOME": str(home), "XDG_CACHE_HOME": cache, "HF_HOME": models, "PYTHONUSERBASE": site.getuserbase()}
    with environment(**folders, **_KEEP_FREED_MEMORY):
        try:
            ray.init(
                "local",
                include_dashboard=False,
                log_to_driver=False,
                logging_level=logging.WARNING,
                _temp_dir=str(home),
                object_spilling_directory=str(spill or home),
            )
        # Ray raises a bare Exception when a busy machine makes it miss its fixed 30 s.
        except Exception as error:
            raise RunFailed(f"Ray did not start ({error}). Try again, or set pool.backend=local.") from error


def _join(address: str) -> None:
    import ray

    try:
        ray.init(address, log_to_driver=False, logging_level=logging.WARNING)
    except (ConnectionError, ValueError, RuntimeError) as error:
        raise RunFailed(f"Ray cannot be reached at {address!r} ({error}). Check pool.address.") from None
