"""The client pool whose clients are sites that keep their own data."""

import inspect
from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Any

from ...algorithms.federation.codec import Unsendable
from ...algorithms.federation.federation import count_parts
from ...algorithms.federation.operations import Asked, Operation, operation_of
from ...algorithms.federation.pool import Assignments, ClientPool, Job
from ...algorithms.federation.scope import Part, Scope
from ...domain.errors import NotAtSites
from ...domain.sites import Member, OperationKind
from .caller import Caller, bad_reply
from .protocol import SETTING, Setting


class SitePool(ClientPool):
    named_operations_only = True

    def __init__(self, caller: Caller, members: Iterable[Member], threads: int = 1) -> None:
        self._caller, self._threads = caller, threads
        self._members = {member.name: member for member in members if member.records}
        self._counts: dict[Scope, dict[str, Mapping[Part, int]]] = {}
        super().__init__([member.as_client for member in self._members.values()], retries=0)

    def refusal(self, kind: OperationKind, clients: Iterable[str]) -> str | None:
        name = next((name for name in clients if kind in self._members[name].refuses), None)
        return name and f"The site {name} has switched off {kind.in_words}."

    def attempt(self, job: Job, assignments: Assignments) -> dict[str, Any]:
        if (operation := operation_of(job.work)) is None:
            raise NotAtSites(f"Sites run only named operations, and {getattr(job.work, '__name__', 'this')} is none.")
        each = {
            name: {**job.shared, **own, SETTING: Setting(job.scope, self._threads, self._members[name].data)}
            for name, own in assignments.items()
        }
        try:
            if reason := self.refusal(operation.kind, assignments):
                # Only those who refuse are asked, so that their logs show it and the others send nothing in vain.
                refusing = {name: each[name] for name in each if self.refusal(operation.kind, [name])}
                with suppress(NotAtSites):
                    self._caller.ask(operation.name, job.work, refusing)
                raise NotAtSites(f"{reason} Its operator can allow that in its site.yaml.")
            replies = self._caller.ask(operation.name, job.work, each)
        except Unsendable as error:
            raise NotAtSites(f"Sites take only typed messages, and {error} has no such form.") from None
        if job.work is count_parts:
            self._counts.setdefault(job.scope, {}).update(replies)
        elif uncounted := replies.keys() - self._counts.get(job.scope, {}):
            self.attempt(Job(count_parts, job.scope, {}), {name: {} for name in uncounted})
        for name, reply in replies.items():
            if not _fits(operation, reply, each[name], self._counts[job.scope][name]):
                raise bad_reply(name, operation.name, "its sizes or counts are not those that were asked for")
        return replies


def _fits(operation: Operation, reply: Any, given: Mapping[str, Any], counts: Mapping[Part, int]) -> bool:
    defaults = {name: one.default for name, one in inspect.signature(operation.work).parameters.items()}
    with suppress(LookupError, ValueError, TypeError, RuntimeError):
        return operation.fits(reply, Asked({**defaults, **given}, counts))
    return False
