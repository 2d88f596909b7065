"""Cache features on a workspace's Ray nodes, and leave spill files there as a Ray that was killed would."""

import json
import shutil
import sys
from pathlib import Path

import torch

from rescind.tasks.context import Run


def look_around(site):
    site.cache.features("any", site.read(["image"])["image"].to_pylist(), lambda new: [torch.ones(1) for _ in new])
    return {"sees_its_file": site.path.exists(), **ray.get_runtime_context().get_assigned_resources()}


def crowd_out(text):
    """Fills the head's object store, until the job that the pool put there is spilled."""
    held = [ray.put(bytes(20 * 2**20)) for _ in range(4)]
    temporary = Path(ray.get_runtime_context().get_temp_dir())
    ours = next(path for path in temporary.glob("session_2*/ray_spilled_objects*/*") if text in path.read_bytes())
    (earlier := temporary / "session_2001" / "ray_spilled_objects_of-a-dead-node").mkdir(parents=True)
    shutil.copyfile(ours, earlier / "ours")
    (earlier / "theirs").write_bytes(b"another job's object")
    return len(held)


def overflow(site, ballast):
    return ray.get(ray.remote(num_cpus=0, resources={"north": 0.001})(crowd_out).remote(ballast[:99]))


with Run.open(sys.argv[1]) as run:
    run.join_ray()
    # Only now, since Ray reads on import whether it must stay on loopback.
    import ray

    print(json.dumps(run.federation.run(look_around)))
    run.federation.run(overflow, ["c1"], ballast=b"weights " * 2**21)
