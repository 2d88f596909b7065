"""The server's view of the clients."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar

from ...domain.aliases import released_as
from ...domain.sites import OperationKind
from ..core.forget_lock import ForgetLock
from ..core.task import LearningTask
from .operations import operation
from .pool import Assignments, ClientPool, Job
from .scope import Part, Scope
from .site import Site
from .traffic import Traffic, payload_bytes

Reply = TypeVar("Reply")

_COUNTED = Part.RETAINED, Part.FORGET, Part.NON_MEMBERS, Part.FORGET_UNSEEN, Part.HOLDOUT, Part.ADDED, Part.TEST


@released_as(holders="forget_clients")
@dataclass(frozen=True)
class Federation:
    pool: ClientPool
    server: Site
    """It holds the `public` split, and the `test` split unless the clients are sites that keep their own."""
    scope: Scope
    counts: Mapping[str, Mapping[Part, int]]
    traffic: Traffic = field(default_factory=Traffic)

    @classmethod
    def open(cls, pool: ClientPool, server: Site, scope: Scope | None = None) -> "Federation":
        """Tell the clients which records are meant, and learn how many each has."""
        scope = scope or Scope()
        counts = pool.run(Job(count_parts, scope, {}), {name: {} for name in pool.names})
        return cls(pool, server.within(scope), scope, counts)

    def within(self, scope: Scope) -> "Federation":
        return Federation.open(self.pool, self.server, scope)

    def metered(self) -> "Federation":
        """The same federation, counting traffic from zero."""
        return replace(self, traffic=Traffic())

    def clients(self, part: Part = Part.RETAINED) -> list[str]:
        """The clients that hold any such record. A client emptied by an erasure is not among the retained."""
        return [name for name, counts in self.counts.items() if counts[part]]

    def forget_clients(self) -> list[str]:
        """The clients that trained on records that are to be forgotten."""
        return self.clients(Part.FORGET)

    def count(self, part: Part = Part.RETAINED) -> int:
        return sum(counts[part] for counts in self.counts.values())

    def run(
        self,
        work: Callable[..., Reply],
        clients: Iterable[str] | None = None,
        /,
        *,
        each: Assignments | None = None,
        **shared: Any,
    ) -> dict[str, Reply]:
        """Call `work(site, **shared, **each[client])` on the clients, by default all that retain records."""
        names = self.clients() if clients is None else clients
        assignments = {name: each[name] if each else {} for name in names}
        replies = self.pool.run(Job(work, self.scope, shared), assignments) if assignments else {}
        self._meter(shared, assignments, replies)
        return replies

    def _meter(self, shared: Mapping[str, Any], assignments: Assignments, replies: Mapping[str, Any]) -> None:
        locks = [value for value in shared.values() if isinstance(value, ForgetLock)]
        each_time = payload_bytes(
            [value for value in shared.values() if not isinstance(value, ForgetLock | LearningTask)]
        )
        for name, own in assignments.items():
            self.traffic.contacted.add(name)
            self.traffic.bytes_down += each_time + payload_bytes(list(own.values()))
            self.traffic.bytes_up += payload_bytes(replies[name])
            # A lock does not change between rounds, so a client needs it once.
            for lock in locks:
                if self.traffic.basis_held.get(name) is not lock.basis:
                    self.traffic.basis_held[name] = lock.basis
                    self.traffic.bytes_down += payload_bytes(lock)


@operation(OperationKind.COUNTS, lambda counts, _: {*counts} == {*_COUNTED} and min(counts.values()) >= 0)
def count_parts(site: Site) -> dict[Part, int]:
    return {part: site.count(part) for part in _COUNTED}
