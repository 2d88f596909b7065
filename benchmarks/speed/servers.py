"""A Prefect server and a Ray instance that stay up while several workspaces use them."""

import secrets
from collections.abc import Iterator
from contextlib import contextmanager

from rescind.backends.environment import environment
from rescind.backends.loopback_server import LoopbackServer
from rescind.backends.prefect.server import PREFECT_APP, prefect_variables
from rescind.backends.ray.runtime import ray_runtime
from rescind.backends.workspace import Workspace


@contextmanager
def warm_servers(workspace: Workspace) -> Iterator[dict[str, str]]:
    """Yields the params that lead to them."""
    password = f"rescind:{secrets.token_hex(16)}"
    variables = prefect_variables(workspace) | {"PREFECT_SERVER_API_AUTH_STRING": password}
    secret = {"PREFECT_API_AUTH_STRING": password, "RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": secrets.token_hex(16)}
    prefect = LoopbackServer(
        "Prefect", PREFECT_APP, variables=variables, folder=workspace.private, log_file=workspace.log_file
    )
    try:
        with environment(**secret), ray_runtime():
            import ray

            prefect.wait_until_ready("/api/health")
            yield {"prefect": f"{prefect.url}/api", "address": ray.get_runtime_context().gcs_address}
    finally:
        prefect.stop()
