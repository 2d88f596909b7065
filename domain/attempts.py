"""One method's try at a batch of requests."""

from dataclasses import dataclass

from .gate import Verdict
from .guarantees import GuaranteeKind


@dataclass(frozen=True)
class Attempt:
    method: str
    why: str
    """Why it was the one to try."""
    guarantee: GuaranteeKind | None = None
    verdict: Verdict | None = None
    """None if the method made no model."""
    reasons: tuple[str, ...] = ()
    seconds: float | None = None
    bytes: int | None = None
