"""Who calls the service, and what they may do."""

from dataclasses import dataclass
from enum import StrEnum

from .errors import RescindError


class Role(StrEnum):
    """Every role may read."""

    READER = "reader"
    OFFICER = "officer"
    """Files requests, holds, extends and refuses them, and starts an erasure."""
    REVIEWER = "reviewer"
    """Promotes and rejects versions."""


class Forbidden(RescindError):
    """The caller is known, and lacks the role."""


@dataclass(frozen=True)
class Caller:
    name: str
    roles: frozenset[Role]

    def require(self, *roles: Role) -> None:
        if self.roles.isdisjoint(roles):
            raise Forbidden(f"Only the role {' or '.join(roles)} may do this.")
