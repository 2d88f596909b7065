"""What an audit measured. None means not measured, or withheld."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, Self

from .disclosure import Disclosure
from .formats import refuse_newer
from .records import JsonRecord

FORMAT_VERSION = 1

Level = Literal["quick", "standard", "thorough"]
LEVELS: tuple[Level, ...] = ("quick", "standard", "thorough")


@dataclass(frozen=True)
class AttackKind:
    title: str
    sentence: str
    gates: bool = False
    """Whether it is a membership attack on the new model alone, which an empirical result must withstand."""


ATTACKS = {
    "loss": AttackKind("Loss threshold", "Takes a record with a low loss for a training record.", True),
    "reference": AttackKind(
        "Calibrated loss", "Compares each record's loss with its loss under a model that never saw it.", True
    ),
    "margin": AttackKind(
        "Rescaled margin", "Asks how far the right answer leads, on a scale that no temperature changes.", True
    ),
    "rank": AttackKind(
        "Rank of the answer",
        "Asks where the right answer ranks, which no increasing function of the outputs changes.",
        True,
    ),
    "cosine": AttackKind(
        "Cosine", "Takes an image and caption that training has drawn together for a training pair.", True
    ),
    "lira_online": AttackKind(
        "LiRA, online", "Asks whether a record scores as in shadow models trained with it, or without it.", True
    ),
    "lira_offline": AttackKind(
        "LiRA, offline", "Asks how unusual a record's score would be in shadow models trained without it.", True
    ),
    "rmia": AttackKind("RMIA", "Ranks a record's gain over the shadow models among the gains of test records.", True),
    "u_lira": AttackKind(
        "U-LiRA",
        "Asks whether a record scores as in shadow models that learned and then unlearned it, or that never had it.",
        True,
    ),
    "mia_u": AttackKind(
        "Two versions (MIA-U)",
        "Finds the erased records by comparing the old model with the new. It works against retraining too.",
    ),
    "backdoor": AttackKind("Backdoor", "Counts the triggered inputs that still get the attacker's label."),
    "relearning": AttackKind("Relearning", "Trains on the erased records again, and counts the rounds to regain them."),
    "canary": AttackKind(
        "Canaries", "Plants and erases records in a test run, then guesses which. Right guesses bound ε from below."
    ),
}


@dataclass(frozen=True)
class Utility:
    metric: str
    forget: float | None
    retain: float | None
    test: float | None
    metrics: Mapping[str, Mapping[str, float]] = field(default_factory=dict)
    """Every metric of the task, under forget, retain and test."""
    unseen: float | None = None
    """The utility on the test and held-out records that the requests remove."""
    calibration: tuple[tuple[float, float], ...] = ()
    """On the test records: the mean predicted probability and the observed frequency, in bins of equal size."""


@dataclass(frozen=True)
class Attack:
    """A membership attack's AUC and its interval. 0.5 is chance; below it is over-forgetting, also a leak."""

    auc: float
    low: float
    high: float
    members: int
    non_members: int
    unmatched_members: int = 0
    """Forgotten records that had no held-out record of their client or class to be compared with."""
    confidence: float = 0.95


@dataclass(frozen=True)
class Rate:
    """A fraction from 0 to 1, and its interval."""

    value: float
    low: float
    high: float


@dataclass(frozen=True)
class Histogram:
    """Counts of scores in equal bins from `low` to `high`. The outer bins also hold what lies beyond."""

    low: float
    high: float
    members: tuple[int, ...]
    non_members: tuple[int, ...]


@dataclass(frozen=True)
class Exposed:
    record: str
    """The start of a forgotten record's keyed pseudonym."""
    score: float
    outranks: float
    """The fraction of comparable held-out records that score lower. Near 0, the record stands out as over-forgotten."""


@dataclass(frozen=True)
class Result:
    """One attack on one model."""

    attack: Attack
    tpr_at_1_percent: Rate | None = None
    """The fraction of forgotten records caught while 1% of the held-out ones are. None if those are too few."""
    tpr_at_01_percent: Rate | None = None
    roc: tuple[tuple[float, float], ...] = ()
    """(FPR, TPR), spaced for logarithmic axes. FPR is above 0, and TPR may be 0."""
    histogram: Histogram | None = None
    exposed: tuple[Exposed, ...] = ()
    two_sided: Attack | None = None
    """The AUC of a score's distance from the middle. It finds kept and over-forgotten records that cancel in a mean."""
    high_tail: Attack | None = None
    low_tail: Attack | None = None
    """The AUC of being among the highest, or the lowest, tenth of the scores. It finds a leak of a few records."""

    @property
    def statistics(self) -> dict[str, Attack]:
        """Each AUC that was measured, by its name in a sentence. With no leak, all are at chance."""
        named = {"AUC": self.attack, "two-sided AUC": self.two_sided}
        named |= {"AUC of the high tail": self.high_tail, "AUC of the low tail": self.low_tail}
        return {name: attack for name, attack in named.items() if attack}


@dataclass(frozen=True)
class Finding:
    before: Result
    after: Result


@dataclass(frozen=True)
class Backdoor:
    before: Rate
    after: Rate
    records: int


@dataclass(frozen=True)
class Relearning:
    target: float
    """The old model's mean loss on the forgotten records."""
    losses: tuple[float, ...]
    """The new model's mean loss after 0, 1, … rounds of training on them."""
    rounds: int | None
    """The first to reach the target. None if none did."""
    retrained_losses: tuple[float, ...] = ()
    """The same from a retrained model, where one can be made."""
    retrained_rounds: int | None = None


@dataclass(frozen=True)
class CanaryBound:
    epsilon: float
    """A lower bound on the ε of any true certificate for this pipeline. 0 proves nothing."""
    claimed: float | None
    """The certificate's ε, if there is one."""
    ceiling: float
    """The bound that guesses without a mistake would have given. No claim above it could have been refuted."""
    canaries: int
    guesses: int
    right: int


@dataclass(frozen=True)
class Suppressed:
    """The utility on what one request picks."""

    forget: float | None
    unseen: float | None


@dataclass(frozen=True)
class ConstantPredictor:
    """The best model that ignores its input, on the test records."""

    utility: float
    records: int
    is_outranked: bool
    """Whether the new model's scores order the test records by label clearly better than chance."""
    was_outranked: bool = True
    """The same of the old model's."""


@dataclass(frozen=True)
class Audit(JsonRecord):
    utility_before: Utility
    utility: Utility
    attack_before: Attack | None
    attack: Attack | None
    """The attack of `findings[headline]`."""
    level: Level = "quick"
    headline: str | None = None
    findings: Mapping[str, Finding] = field(default_factory=dict)
    """The attacks that gate, by their names in ATTACKS."""
    mia_u: Result | None = None
    """A risk of releasing both versions, and no sign that unlearning failed."""
    backdoor: Backdoor | None = None
    relearning: Relearning | None = None
    canary: CanaryBound | None = None
    removed_class_recall: float | None = None
    """The fraction of a removed class's records that the new weights still give that class."""
    not_run: Mapping[str, str] = field(default_factory=dict)
    """Every other name in ATTACKS, with the reason."""
    failed: tuple[str, ...] = ()
    """The attacks of `not_run` that were due to run, and gave no result."""
    share: float = 1.0
    """This attempt's fraction of the request's error budget."""
    suppressed: tuple[Suppressed, ...] = ()
    """The utility on each of several requests to suppress. Pooled, one could hide behind the others."""
    constant: ConstantPredictor | None = None
    disclosure: Disclosure | None = None
    """What is withheld. None if the audit has not been screened, and may describe a single person."""

    @property
    def attacks_run(self) -> list[str]:
        withheld = self.disclosure.attacks if self.disclosure else ()
        return [name for name in ATTACKS if name in (*self.findings, *withheld) or getattr(self, name, None)]

    def to_json(self) -> dict[str, Any]:
        """The stored form, in which a figure that is not finite is null."""
        return json.loads(json.dumps({"format": FORMAT_VERSION, **super().to_json()}), parse_constant=lambda _: None)

    @classmethod
    def from_json(cls, values: Mapping[str, Any]) -> Self:
        """The audit of a version that an erasure made. A trained version stores only `utility`."""
        refuse_newer("An audit", values.get("format", FORMAT_VERSION), FORMAT_VERSION)
        utilities = {name: _without_null_metrics(values[name]) for name in ("utility_before", "utility")}
        return super().from_json({key: value for key, value in values.items() if key != "format"} | utilities)


@dataclass(frozen=True)
class AuditCost:
    """What one level would do for one attempt."""

    level: Level
    attacks: tuple[str, ...]
    trainings: float
    """The training, as a multiple of one retraining."""
    unlearnings: int
    """Further runs of the method."""
    scoring_passes: int
    """Passes of one model over the forgotten and held-out records."""
    not_run: Mapping[str, str]


def _without_null_metrics(utility: Mapping[str, Any]) -> dict[str, Any]:
    """A stored utility without the task's null metrics. Every other number in an audit is finite or may be None."""
    parts = utility.get("metrics", {}).items()
    metrics = {part: {name: value for name, value in named.items() if value is not None} for part, named in parts}
    return {**utility, "metrics": metrics}
