"""Ray can be given several folders to spill into."""

import json

from support.servers import free_port, ray_node
from support.workspaces import run

SWEEP = """
import sys
from rescind.backends.ray.nodes import sweep_nodes
from rescind.backends.ray.runtime import ray_runtime
with ray_runtime(sys.argv[1]):
    print(sum(node.spill_files for node in sweep_nodes(b"our mark", [], [], delete=True)))
"""


def test_every_spill_folder_is_searched(stack, tmp_path, monkeypatch):
    folders = [tmp_path / "first", tmp_path / "second"]
    for folder in folders:
        (left := folder / "ray_spilled_objects_of-a-dead-node").mkdir(parents=True)
        (left / "ours").write_bytes(b"an object with our mark")
        (left / "theirs").write_bytes(b"another job's")
    (hidden := tmp_path / "hidden").mkdir()
    config = {"type": "filesystem", "params": {"directory_path": list(map(str, folders))}}
    with monkeypatch.context() as patch:
        patch.setenv("RAY_object_spilling_config", json.dumps(config))
        stack.started(ray_node(stack.folder, "only", hidden, port := free_port(), "head")).ready("is up")
    assert run("python", "-c", SWEEP, f"127.0.0.1:{port}", cwd=tmp_path).stdout.split()[-1] == "2"
    assert [path.name for path in tmp_path.glob("*/*dead-node/*")] == ["theirs"] * 2
