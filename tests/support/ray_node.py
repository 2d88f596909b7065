"""A Ray node with a core, a pretended GPU and a label. Held to loopback, `ray start` would make no second one."""

import signal
import sys

from ray._private.node import Node
from ray._private.parameter import RayParams

label, port, role = sys.argv[1:]
place = {"gcs_server_port": int(port), "include_dashboard": False, "no_monitor": True}
params = RayParams(
    node_ip_address="127.0.0.1",
    num_cpus=1,
    num_gpus=1,
    resources={label: 1},
    object_store_memory=80 * 2**20,
    min_worker_port=0,
    max_worker_port=0,
    include_log_monitor=False,
    dashboard_agent_listen_port=0,
    **(place if role == "head" else {"gcs_address": f"127.0.0.1:{port}"}),
)
# Unless it takes itself for one that `ray.init` started, a head reports to its makers that reporting is off.
node = Node(params, head=role == "head", ray_init_cluster=role == "head", shutdown_at_exit=False, spawn_reaper=False)
print("The node is up.", flush=True)
signal.pause()
