"""One method's try at a batch of requests."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from .gate import Verdict
from .guarantees import GuaranteeKind


@dataclass(frozen=True)
class Attempt:
    method: str
    why: str
    """Why it was tried, or passed over."""
    guarantee: GuaranteeKind | None = None
    verdict: Verdict | None = None
    """None if the method made no model."""
    reasons: tuple[str, ...] = ()
    seconds: float | None = None
    bytes: int | None = None

    @classmethod
    def from_json(cls, values: Mapping[str, Any]) -> "Attempt":
        guarantee, verdict = values["guarantee"], values["verdict"]
        typed = {"guarantee": guarantee and GuaranteeKind(guarantee), "verdict": verdict and Verdict(verdict)}
        return cls(**{**values, **typed, "reasons": tuple(values["reasons"])})
