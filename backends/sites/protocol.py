"""What a coordinator may ask of a site, beside the named operations. The annotations are the messages' types."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from ...algorithms.federation.codec import hints_of
from ...algorithms.federation.scope import Scope
from ...domain.batching import Matches
from ...domain.errors import CheckFailed, InputError, RetrainNeeded
from ...domain.requests import RequestKind, Selector
from ...domain.sites import Order, Removal, SiteStatus

REPLY, REFUSED, FAILED = "reply", "refused", "failed"
VALUE, SETTING = "value", "_setting"
VERDICTS = {kind.__name__: kind for kind in (RetrainNeeded, CheckFailed, InputError)}
"""Errors after which another method may fare better. Of any error, only the name of its type leaves a site."""


@dataclass(frozen=True)
class Setting:
    """It goes with each operation."""

    scope: Scope
    threads: int
    data: str
    """The digest of the data that the coordinator believes the site to hold."""


class Custodian(ABC):
    """The keeper of one site's stored data."""

    @abstractmethod
    def describe(self, erased: Sequence[Order]) -> SiteStatus:
        """Search every store for what these orders, and all earlier ones, should have deleted."""

    @abstractmethod
    def match(self, selectors: frozenset[Selector], held: frozenset[Selector]) -> Matches: ...

    @abstractmethod
    def near_spellings(self, kind: RequestKind, near_keys: Sequence[str]) -> Mapping[str, Mapping[str, int]]:
        """For each near key, the count of records under each pseudonym that has it."""

    @abstractmethod
    def try_removal(self, selectors: frozenset[Selector]) -> Removal:
        """Build and validate the data without these records, and keep nothing of it."""

    @abstractmethod
    def erase(self, orders: Sequence[Order], vouch_for: Sequence[str]) -> Sequence[str]:
        """Purge every store. Returns the signed statements on the requests in `vouch_for`. It is safe to repeat."""


CALLS = {name: getattr(Custodian, name) for name in Custodian.__abstractmethods__}


def types_of(work: Callable[..., Any]) -> dict[str, Any]:
    """Of the values in a message that asks for this work."""
    return {name: kind for name, kind in hints_of(work).items() if name not in ("site", "return")} | {SETTING: Setting}
