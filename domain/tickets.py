"""A ticket is one caller's case. It stands for a request for each of its identifiers, in each workspace."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from enum import StrEnum

from .lifecycle import Phase, phase
from .requests import Request


class TicketState(StrEnum):
    PENDING = "pending"
    IN_PROGRESS = "in_progress"
    HELD = "held"
    REFUSED = "refused"
    COMPLETED = "completed"

    @property
    def is_final(self) -> bool:
        return self in (TicketState.REFUSED, TicketState.COMPLETED)


@dataclass(frozen=True)
class Ticket:
    id: str
    reference: str
    fingerprint: str
    """A keyed hash of its identifiers, which tells a repeat from another case under the same reference."""
    created: str
    filed_by: str
    requests: Mapping[str, Sequence[str]]
    """The requests' ids, by the id of their workspace."""


def ticket_state(requests: Iterable[Request | None]) -> TicketState:
    """None stands for a request that cannot be read now. If anything was refused, the ticket is never `completed`."""
    phases = {request and phase(request) for request in requests}
    if phases <= {Phase.CLOSED, Phase.UNMATCHED}:
        return TicketState.COMPLETED
    if phases <= {Phase.CLOSED, Phase.UNMATCHED, Phase.REFUSED}:
        return TicketState.REFUSED
    if Phase.HELD in phases:
        return TicketState.HELD
    return TicketState.PENDING if phases == {Phase.FILED} else TicketState.IN_PROGRESS
