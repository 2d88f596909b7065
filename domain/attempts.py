"""One method's try at a batch of requests."""

from dataclasses import dataclass

from .gate import Verdict
from .guarantees import GuaranteeKind
from .records import JsonRecord


@dataclass(frozen=True)
class Attempt(JsonRecord):
    method: str
    why: str
    """Why the method was tried, or skipped."""
    guarantee: GuaranteeKind | None = None
    verdict: Verdict | None = None
    """The gate's verdict, or None if the method made no model."""
    reasons: tuple[str, ...] = ()
    seconds: float | None = None
    bytes: int | None = None
