"""The link on Ray: one actor for each site, on the node that has the site's folder."""

import logging
import time
from collections.abc import Mapping, Sequence
from typing import Any

from ...domain.errors import InputError
from ...domain.sites import Member
from ..sites.link import Link, Replies, agent_for
from .actor import Marked

log = logging.getLogger(__name__)


class SiteActor:
    """Whatever it gets or returns carries the workspace's mark."""

    def __init__(self, folder: str) -> None:
        self._agent = agent_for(folder)

    def answer(self, message: Marked) -> Marked:
        return message[0], self._agent.answer(message[1])


class RayLink(Link):
    """Needs `ray_runtime`. `nodes` gives the Ray resource of each site's node, and is empty on one machine."""

    def __init__(self, members: Sequence[Member], nodes: Mapping[str, str], mark: bytes) -> None:
        self._folders, self._mark = {member.name: member.folder for member in members}, mark
        self._labels = {name: nodes.get(name, nodes.get("*")) for name in self._folders}
        if nodes and (unplaced := [name for name, label in self._labels.items() if label is None]):
            raise InputError(f"pool.nodes gives no node for the site {unplaced[0]!r}. Add it.")
        self._actors: dict[str, Any] = {}

    def exchange(self, messages: Mapping[str, bytes], seconds: float) -> Replies:
        import ray
        from ray.exceptions import RayError

        self._start([name for name in messages if name not in self._actors])
        calls = {
            name: self._actors[name].answer.remote((self._mark, message))
            for name, message in messages.items()
            if name in self._actors
        }
        replies: Replies = dict.fromkeys(messages)
        deadline = time.monotonic() + seconds
        for name, call in calls.items():
            try:
                replies[name] = ray.get(call, timeout=max(deadline - time.monotonic(), 0.01))[1]
            except RayError as error:
                log.warning("The actor of the site %s failed: %s", name, type(error).__name__)
                ray.kill(self._actors.pop(name))
        return replies

    def close(self) -> None:
        import ray

        while self._actors:
            ray.kill(self._actors.popitem()[1])

    def _start(self, names: Sequence[str]) -> None:
        """A site whose node is down gets no actor, and so does not answer."""
        import ray

        live = {resource for node in ray.nodes() if node["Alive"] for resource in node["Resources"]} if names else ()
        for name in names:
            if (label := self._labels[name]) is None or label in live:
                options = {"num_cpus": 0, "resources": {label: 0.001} if label else {}}
                self._actors[name] = ray.remote(SiteActor).options(**options).remote(self._folders[name])
