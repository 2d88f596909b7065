"""The named operations: all the work that a site does for a coordinator, from its own installed code."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, TypeVar

from ...domain.sites import OperationKind
from .scope import Part

Work = TypeVar("Work", bound=Callable[..., Any])


@dataclass(frozen=True)
class Asked:
    """What a site was asked, for the check of its reply."""

    arguments: Mapping[str, Any]
    counts: Mapping[Part, int]

    def __getattr__(self, name: str) -> Any:
        return self.arguments[name]


Fits = Callable[[Any, Asked], bool]


@dataclass(frozen=True)
class Operation:
    name: str
    kind: OperationKind
    work: Callable[..., Any]
    fits: Fits
    """Whether a reply of the right types also has the right sizes."""


OPERATIONS: dict[str, Operation] = {}


def operation(kind: OperationKind, fits: Fits = lambda reply, asked: True) -> Callable[[Work], Work]:
    """Lets sites run `work(site, ...)` under its name. Its annotations are the types of the message and the reply."""

    def register(work: Work) -> Work:
        name = work.__name__.lstrip("_")
        if OPERATIONS.setdefault(name, Operation(name, kind, work, fits)).work.__module__ != work.__module__:
            raise ValueError(f"two operations are called {name}")
        return work

    return register


def operation_of(work: Callable[..., Any]) -> Operation | None:
    found = OPERATIONS.get(getattr(work, "__name__", "").lstrip("_"))
    return found if found and found.work is work else None


def is_like(given: Any, sent: Any) -> bool:
    return (given.shape, given.dtype) == (sent.shape, sent.dtype)
