"""Which requests an erasure takes together, and what its model must forget."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

from .errors import InputError
from .gate import Verdict
from .goals import Goal
from .guarantees import GuaranteeKind
from .requests import Request, RequestState, Selector
from .snapshot import Snapshot
from .versions import Status, Version

HasTrainingRecord = Callable[[Selector, frozenset[Selector]], bool]
"""Whether a selector picks a training record that none of some others picks."""


@dataclass(frozen=True)
class Matches:
    """How many stored records each selector picks."""

    records: Counter[Selector] = field(default_factory=Counter)
    on_hold: Counter[Selector] = field(default_factory=Counter)
    """How many of those records a held request also picks."""

    def __add__(self, other: "Matches") -> "Matches":
        return Matches(self.records + other.records, self.on_hold + other.on_hold)


@dataclass(frozen=True)
class Batch:
    erasing: tuple[Request, ...]
    records: Mapping[str, int]
    """How many stored records each open request matches."""
    unmatched: tuple[Request, ...]
    deferred: tuple[Request, ...]
    """They share records with a held request, so they stay open."""
    waiting: tuple[Request, ...]
    """Their data is purged, and the champion has still seen it."""
    parent: Version | None
    forget: frozenset[Selector]
    """The records that the new model must unlearn."""
    absent: frozenset[Selector]
    """The records that the parent never saw or has been rid of, and that no training may use."""
    excludes: tuple[str, ...]
    """What the new version will exclude. Held and deferred requests too: no training may use their records."""
    goal: Goal
    postponed: tuple[Request, ...]
    """To be suppressed by a second version, once this one has unlearned the records with the other goal."""
    unsound_start: str | None
    """Why nothing may be built on the parent's weights."""

    @property
    def selectors(self) -> frozenset[Selector]:
        return frozenset(request.selector for request in self.erasing)

    @property
    def removes_records(self) -> bool:
        return bool(self.erasing or self.postponed)


def make_batch(snapshot: Snapshot, matches: Matches, ingestion: str, has_training_record: HasTrainingRecord) -> Batch:
    """`matches` are those of the open and held requests, and `ingestion` is the id of the stored data's splits."""
    parent, records, on_hold = snapshot.newest_live, matches.records, matches.on_hold
    opened, waiting = snapshot.in_state(RequestState.OPEN), snapshot.in_state(RequestState.DATA_ERASED)
    unseen = set(parent.excludes) if parent else set()
    excluded = [request for request in snapshot.requests if request.blocks_training or request.id in unseen]
    seen = [request for request in excluded if request.id not in unseen and records[request.selector]]
    ready = [request for request in opened if records[request.selector] and not on_hold[request.selector]]
    unsound = parent and _why_unsound(parent, waiting, ingestion)
    if ready and parent and awaits_final_decision(parent):
        raise InputError(
            f"Version {parent.number} waits for a decision. A new erasure would take its place, and with no retraining "
            "to fall back on, rejecting that would lose both. Promote or reject it first."
        )

    # With no model to work on there is only data to delete, whatever the goals.
    has_model = parent and not (unsound and parent.is_imported)
    to_suppress = _suppressible(ready, has_training_record) if has_model else []
    only_suppressing = (
        ready and to_suppress == ready and not unsound and all(request.goal is Goal.SUPPRESS for request in seen)
    )
    postponed = () if only_suppressing else tuple(to_suppress)
    erasing = tuple(request for request in ready if request not in postponed)
    # A model can be made to fail on records that it was never trained on.
    forget = frozenset(request.selector for request in (*seen, *(erasing if only_suppressing else ())))
    return Batch(
        erasing=erasing,
        records={request.id: records[request.selector] for request in opened},
        unmatched=tuple(request for request in opened if not records[request.selector]),
        deferred=tuple(request for request in opened if on_hold[request.selector]),
        waiting=tuple(waiting),
        parent=parent,
        forget=forget,
        absent=frozenset(request.selector for request in excluded) - forget,
        excludes=tuple(request.id for request in excluded),
        goal=Goal.SUPPRESS if only_suppressing else Goal.MATCH_RETRAIN,
        postponed=postponed,
        unsound_start=unsound,
    )


def needs_new_model(batch: Batch, *, from_scratch_asked: bool) -> bool:
    """With no new request, a model is made only to replace one that failed or was rejected, or when asked for."""
    parent = batch.parent
    if parent is None or (parent.is_imported and batch.unsound_start):
        return False
    if batch.removes_records:
        return True
    is_inexact = parent.guarantee.kind is not GuaranteeKind.EXACT
    return bool(batch.waiting) and (batch.unsound_start is not None or (from_scratch_asked and is_inexact))


def must_keep_data(batch: Batch, verdict: Verdict) -> bool:
    """Retraining mends a failed result as a rule. Where it cannot, another try needs the records."""
    beyond_retraining = batch.goal is Goal.SUPPRESS or bool(batch.parent and batch.parent.is_imported)
    return verdict is Verdict.FAIL and beyond_retraining and batch.removes_records


def can_build_on(version: Version | None) -> bool:
    """Whether the postponed requests of a batch may follow at once on the version that it made."""
    return version is not None and version.verdict is not Verdict.FAIL and not awaits_final_decision(version)


def awaits_final_decision(version: Version) -> bool:
    return version.is_imported and version.status is Status.CHALLENGER


def _why_unsound(parent: Version, waiting: Sequence[Request], ingestion: str) -> str | None:
    if any(request.id not in parent.excludes for request in waiting):
        return "the model has seen records that are already purged"
    if any(request.goal is Goal.SUPPRESS and request.model_version is None for request in waiting):
        return "a suppression was rejected, and its records are purged"
    if not parent.is_imported and parent.ingestion != ingestion:
        return "the data was split again or added to since the model was trained"
    return f"version {parent.number} failed its gate" if parent.verdict is Verdict.FAIL else None


def _suppressible(ready: Sequence[Request], has_training_record: HasTrainingRecord) -> list[Request]:
    """The requests to suppress that have a training record to work with, which no other request erases first."""
    others = frozenset(request.selector for request in ready if request.goal is not Goal.SUPPRESS)
    return [
        request for request in ready if request.goal is Goal.SUPPRESS and has_training_record(request.selector, others)
    ]
