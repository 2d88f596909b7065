"""The client-pool seam: run one piece of work on named clients."""

import logging
import traceback
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import torch

from ...domain.errors import RescindError, RunFailed
from ...domain.manifest import ClientShard
from ...domain.sites import OperationKind
from .scope import Scope
from .site import Site

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Job:
    work: Callable[..., Any]
    """A module-level function, called as `work(site, **shared, **own)`. It must be safe to run twice."""
    scope: Scope
    shared: Mapping[str, Any]


@dataclass(frozen=True)
class Failure:
    reason: str
    trace: str = ""
    refusal: RescindError | None = None
    """Set when the client gave a verdict that another try would only repeat."""


Assignments = Mapping[str, Mapping[str, Any]]
"""The clients to run on, each with the arguments that are its own."""


class ClientPool(ABC):
    named_operations_only = False
    """Whether its clients are sites that run nothing but `operations`."""

    def __init__(self, sites: Sequence[Site | ClientShard], *, retries: int = 2) -> None:
        self.names = tuple(site.name for site in sites)
        self.streams = {site.name: site.stream for site in sites}
        self.retries = retries

    @abstractmethod
    def attempt(self, job: Job, assignments: Assignments) -> dict[str, Any]:
        """One try on each client: its reply or a `Failure`, in any order."""

    def refusal(self, kind: OperationKind, clients: Iterable[str]) -> str | None:
        """Why one of these clients will not do such work."""
        return None

    def renew(self, sites: Sequence[Site]) -> None:
        """Put these in place of the clients of the same names, and let go of all that came from their old rows."""
        raise NotImplementedError

    def close(self) -> None:  # noqa: B027
        """Release whatever the pool started."""

    def run(self, job: Job, assignments: Assignments) -> dict[str, Any]:
        """Every client's reply, in the pool's fixed order, or an error: never a part of them."""
        replies: dict[str, Any] = {}
        waiting = assignments
        for _ in range(self.retries + 1):
            replies |= self.attempt(job, waiting)
            waiting = {name: own for name, own in waiting.items() if isinstance(replies[name], Failure)}
            if not waiting:
                return {name: replies[name] for name in self.names if name in replies}
            for name in waiting:
                if replies[name].refusal is not None:
                    raise replies[name].refusal
                log.warning("Client %r failed: %s\n%s", name, replies[name].reason, replies[name].trace)
        reasons = "; ".join(f"client {name!r}: {replies[name].reason}" for name in waiting)
        raise RunFailed(f"Stopped after {self.retries + 1} tries, with nothing averaged or registered. {reasons}")


@contextmanager
def using_threads(count: int) -> Iterator[None]:
    """The thread count decides the order of a matrix product's sums, and so its last bits."""
    before = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        yield
    finally:
        torch.set_num_threads(before)


class Host:
    """Runs jobs for the clients that share one process."""

    def __init__(self, sites: Sequence[Site], threads: int = 1) -> None:
        self.sites = {site.name: site for site in sites}
        self.threads = threads

    def attempt(self, job: Job, assignments: Assignments) -> dict[str, Any]:
        with using_threads(self.threads):
            return {name: self._attempt_one(job, name, own) for name, own in assignments.items()}

    def _attempt_one(self, job: Job, name: str, own: Mapping[str, Any]) -> Any:
        try:
            return job.work(self.sites[name].within(job.scope), **job.shared, **own)
        except RescindError as refusal:
            return Failure(str(refusal), refusal=refusal)
        except Exception as error:
            return Failure(f"{type(error).__name__}: {error}", traceback.format_exc())


class LocalPool(ClientPool):
    """All clients in this process."""

    def __init__(self, sites: Sequence[Site], *, retries: int = 2, threads: int = 1) -> None:
        super().__init__(sites, retries=retries)
        self.host = Host(sites, threads)

    def attempt(self, job: Job, assignments: Assignments) -> dict[str, Any]:
        return self.host.attempt(job, assignments)

    def renew(self, sites: Sequence[Site]) -> None:
        self.host.sites |= {site.name: site for site in sites}
