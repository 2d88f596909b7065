"""The servers that a flow needs, started side by side."""

import os
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from typing import Any

from ..backends.params_file import read_params
from ..backends.prefect.server import prefect_server
from ..backends.ray.runtime import ray_runtime
from ..backends.sites.connections import keeping_link
from ..backends.workspace import Workspace
from ..domain.progress import progress
from ..domain.sites import Role

Folder = str | os.PathLike[str]


@contextmanager
def services(folder: Folder, overrides: Mapping[str, Any] | None = None) -> Iterator[str]:
    """Lock the workspace and start Prefect and Ray. Flows called inside share them. Yields the workspace's path."""
    workspace = Workspace.open(folder)
    workspace.refuse_at_a_site()
    pool = read_params(workspace.params_file, overrides).pool
    with ExitStack() as stack:
        stack.enter_context(workspace.locked())
        server = stack.enter_context(prefect_server(workspace))
        if not server.is_ready:
            progress.info("Starting Prefect")
        if workspace.role is Role.COORDINATOR:
            stack.enter_context(keeping_link(workspace))
        elif pool.backend == "ray":
            stack.enter_context(ray_runtime(pool.address, workspace.spill))
        stack.enter_context(server.connected())
        yield str(workspace.root)
