"""The seam to a transport. It carries bytes to each site's agent and back, and knows nothing of what they say."""

import logging
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from pkgutil import resolve_name
from typing import Protocol

from ...domain.sites import Member

log = logging.getLogger(__name__)

Replies = dict[str, bytes | int | None]
"""None stands for a site that did not answer, and a number for the size of a reply that was too large to pass on."""


class Answering(Protocol):
    def answer(self, message: bytes) -> bytes: ...


def agent_for(folder: str) -> Answering:
    """By name, since the agent runs the steps of an erasure and so lies above this layer."""
    return resolve_name("rescind.tasks.site.agent:Agent")(folder)


class Link(ABC):
    @abstractmethod
    def exchange(self, messages: Mapping[str, bytes], seconds: float) -> Replies:
        """Give each site its message, and wait so long for the replies."""

    def leftovers(self, *, delete: bool) -> int:
        """How many earlier runs the transport still keeps anything of."""
        return 0

    def close(self) -> None:  # noqa: B027
        """Release whatever the link started."""


class LocalLink(Link):
    """The sites' folders are on this machine, and their agents in this process."""

    def __init__(self, members: Sequence[Member]) -> None:
        self._agents = {member.name: agent_for(member.folder) for member in members}

    def exchange(self, messages: Mapping[str, bytes], seconds: float) -> Replies:
        replies: Replies = dict.fromkeys(messages)
        for name, message in messages.items():
            try:
                replies[name] = self._agents[name].answer(message)
            except Exception:
                log.exception("The site %s cannot answer", name)
        return replies
