"""What an audit measured. None always means not measured."""

from collections.abc import Mapping
from dataclasses import dataclass, field


@dataclass(frozen=True)
class Utility:
    metric: str
    forget: float | None
    retain: float | None
    test: float | None
    metrics: Mapping[str, Mapping[str, float]] = field(default_factory=dict)
    """Every metric of the task, under forget, retain and test."""
    unseen: float | None = None
    """On the test and held-out records that the requests remove."""


@dataclass(frozen=True)
class Attack:
    """A membership attack's AUC and its 95% interval. 0.5 is chance; below it is over-forgetting, also a leak."""

    auc: float
    low: float
    high: float
    members: int
    non_members: int
    unmatched_members: int = 0
    """Forgotten records that had no held-out record of their client or class to be compared with."""


@dataclass(frozen=True)
class Audit:
    utility_before: Utility
    utility: Utility
    attack_before: Attack | None
    attack: Attack | None
