"""Deletion requests and their states."""

from collections.abc import Iterable
from dataclasses import dataclass
from datetime import date
from enum import StrEnum
from itertools import groupby

from .aliases import released_as
from .deadlines import Regime
from .goals import Goal


class RequestKind(StrEnum):
    SUBJECT = "subject"
    CLIENT = "client"
    CLASS = "class"
    RECORD = "record"


class RequestState(StrEnum):
    OPEN = "open"
    HELD = "held"
    REFUSED = "refused"
    UNMATCHED = "unmatched"
    DATA_ERASED = "data_erased"
    CLOSED = "closed"


ERASED_STATES = frozenset({RequestState.DATA_ERASED, RequestState.CLOSED})
PENDING_STATES = frozenset({RequestState.OPEN, RequestState.HELD, RequestState.DATA_ERASED})

GATE_FAILED = "gate_failed"
"""The event of a request whose erasure failed the gate, and so changed nothing."""
COPIES_FOUND = "copies_found"
RUN_FAILED = "run_failed"
"""The event of a request whose scheduled run stopped with an error."""


@dataclass(frozen=True, order=True)
class Selector:
    """Picks the records of one request."""

    kind: RequestKind
    key: str
    """The pseudonym of the subject, client, class or record; for a keyword rule, the keyword."""
    keyword: bool = False
    """A class request on captions: every record with the keyword as a whole word in any caption, in any case."""

    def __post_init__(self) -> None:
        # Kinds are compared by identity, so a plain "client" would silently pick nothing.
        object.__setattr__(self, "kind", RequestKind(self.kind))


@released_as(under_way="is_committed", suppresses="blocks_training")
@dataclass(frozen=True)
class Request:
    id: str
    selector: Selector
    shown: str
    """What people see: a client's or class's name, and a pseudonym wherever the value could identify someone."""
    state: RequestState
    regime: Regime
    received: date
    due: date
    extended: bool = False
    note: str | None = None
    records: int | None = None
    """How many stored records it matched, once `erase` has resolved it."""
    model_version: int | None = None
    data_erased_on: date | None = None
    closed_on: date | None = None
    goal: Goal = Goal.MATCH_RETRAIN
    reference: str | None = None
    """The ticket or case number under which it came."""

    @property
    def kind(self) -> RequestKind:
        return self.selector.kind

    @property
    def is_committed(self) -> bool:
        """An erasure has committed to it, and stopped before its data was purged."""
        return self.state is RequestState.OPEN and self.records is not None

    @property
    def blocks_training(self) -> bool:
        """Only a refusal lets the records be used again."""
        return self.state is not RequestState.REFUSED


def id_ranges(ids: Iterable[str]) -> str:
    """Such as "R1-R100, R102"."""
    numbers = sorted(int(request_id[1:]) for request_id in ids)
    runs = [[number for _, number in run] for _, run in groupby(enumerate(numbers), lambda pair: pair[1] - pair[0])]
    return ", ".join(f"R{run[0]}" if len(run) == 1 else f"R{run[0]}-R{run[-1]}" for run in runs)
