"""Which requests cannot wait for the schedule. Loads no heavy library."""

from collections.abc import Iterable
from datetime import datetime

from ..domain.params.schedule import ScheduleParams
from ..domain.requests import PENDING_STATES, Request, RequestState


def late(requests: Iterable[Request], schedule: ScheduleParams, now: datetime) -> list[Request]:
    """The open ones that fall due before the next scheduled run."""
    day = schedule.next_run(now).astimezone().date()
    return [request for request in requests if request.state is RequestState.OPEN and request.due < day]


def nearly_overdue(requests: Iterable[Request], schedule: ScheduleParams, now: datetime) -> list[Request]:
    """The pending requests that are nearly overdue, or overdue."""
    pending = (request for request in requests if request.state in PENDING_STATES)
    return [request for request in pending if (request.due - now.date()).days <= schedule.due_within_days]


def urgent(requests: Iterable[Request], schedule: ScheduleParams, now: datetime) -> list[Request]:
    """The requests that an erasure could serve now, and that should not wait."""
    unserved = [
        request for request in requests if request.state is not RequestState.HELD and request.model_version is None
    ]
    return nearly_overdue(unserved, schedule, now)
