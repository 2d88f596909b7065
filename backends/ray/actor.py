"""What runs in each of the pool's Ray actors."""

import gc
import os
from dataclasses import replace
from typing import Any

from .nodes import claim_cache

Marked = tuple[bytes, Any]


class Actor:
    """Whatever it gets or returns carries the workspace's mark."""

    def __init__(self, mark: bytes, threads: int) -> None:
        import ray

        if not ray.get_gpu_ids():
            # Ray leaves every card visible to an actor that asked for none.
            os.environ["CUDA_VISIBLE_DEVICES"] = ""
        # What torch creates on import stays for good, and searching it for garbage would slow the start.
        gc.disable()
        from ...algorithms.federation.pool import Host
        from .tensors import send_tensors_raw

        gc.freeze()
        gc.enable()
        send_tensors_raw()
        self._mark, self._host, self._scopes = mark, Host([], threads), {}

    def take(self, sites: Marked) -> None:
        self._host.sites |= {site.name: site for site in sites[1]}

    def claim_cache(self, folder: str) -> tuple[str, str]:
        return claim_cache(folder)

    def attempt(self, job: Marked, assignments: Marked) -> Marked:
        # Sites look their records up by scope. A new copy would be compared selector by selector, for each client.
        if len(self._scopes) > 16:
            self._scopes.clear()
        scope = self._scopes.setdefault(job[1].scope, job[1].scope)
        return self._mark, self._host.attempt(replace(job[1], scope=scope), assignments[1])
