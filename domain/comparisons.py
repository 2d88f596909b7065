"""The rows of a comparison between unlearning methods. None means not measured, or withheld."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from statistics import fmean
from typing import Any

from .disclosure import Figures
from .gate import Verdict
from .guarantees import GuaranteeKind
from .records import JsonRecord

ORIGINAL = "original"
RETRAIN = "retrain"

FIGURES = ("forget", "retain", "test", "unseen", "uis", "attack_auc", "seconds", "bytes", "storage")


@dataclass(frozen=True)
class Row(JsonRecord):
    """One method's figures in a comparison."""

    method: str
    guarantee: GuaranteeKind | None = None
    verdict: Verdict | None = None
    """What the gate of an erasure would say. Its attack has no retrained reference, so it is not `attack_auc`."""
    forget: float | None = None
    retain: float | None = None
    test: float | None = None
    attack_auc: float | None = None
    seconds: float | None = None
    bytes: int | None = None
    """Bytes sent either way after the request, or in training for `original`."""
    storage: int | None = None
    """Bytes that training stored for this method."""
    note: str | None = None
    """Why there are no figures, or the method's warnings."""
    details: Mapping[str, Any] = field(default_factory=dict)
    """What the method chose in this run. Empty in a mean of several."""
    unseen: float | None = None
    """Utility on the test and held-out records that the requests remove."""
    uis: float | None = None
    """The Unlearning Impact Score, where lower is better."""
    attack_low: float | None = None
    attack_high: float | None = None
    """The 95% interval of `attack_auc`. None in a mean of several."""
    metrics: Mapping[str, Mapping[str, float | None]] = field(default_factory=dict)
    """All of the task's measures, for `forget`, `retain`, `test` and `unseen`."""
    withheld: tuple[Figures, ...] | None = None
    """The figures that would describe too few people. None if the row has not been screened."""
    by_client: Mapping[str, Mapping[str, float]] = field(default_factory=dict)
    """The metrics on each client's held-out records."""


@dataclass(frozen=True)
class Comparison(JsonRecord):
    """A comparison as the ledger keeps it."""

    created: str
    rows: tuple[Row, ...]
    """One row for each method, with means over the seeds."""
    seeds: int
    kinds: tuple[str, ...]
    """The kinds of request that it forgot."""
    goal: str
    requests: tuple[str, ...] = ()
    """The filed requests that it forgot. Empty if it forgot anything that is not under one."""
    version: int | None = None
    """If a rule triggered it: the champion, which is its `original` row. Otherwise every row is trained afresh."""
    trigger: str | None = None
    audited: str | None = None
    """If an erasure made it before its purge: the token of that erasure's version, whose audit measured every row."""


def mean_rows(runs: Sequence[Sequence[Row]]) -> list[Row]:
    """One row for each method, over runs of the same methods: mean figures, weakest guarantee, worst verdict.

    What any run lacks, the mean lacks: a mean over the runs that survived would flatter the method.
    """
    return [_mean(rows) for rows in zip(*runs, strict=True)]


def _mean(rows: Sequence[Row]) -> Row:
    if len(rows) == 1:
        return rows[0]
    figures: dict[str, Any] = {}
    for name in FIGURES:
        values = [getattr(row, name) for row in rows]
        if None not in values:
            figures[name] = round(fmean(values)) if name in ("bytes", "storage") else fmean(values)
    noted = sorted((row for row in rows if row.note), key=lambda row: row.seconds is not None)
    withheld = tuple(group for group in Figures if any(group in (row.withheld or ()) for row in rows))
    return Row(
        rows[0].method,
        _first_of([None, *GuaranteeKind], [row.guarantee for row in rows]),
        _first_of([Verdict.FAIL, None, Verdict.INCONCLUSIVE, Verdict.PASS], [row.verdict for row in rows]),
        note=f"{len(noted)} of {len(rows)} seeds have a note, such as: {noted[0].note}" if noted else None,
        withheld=None if any(row.withheld is None for row in rows) else withheld,
        metrics=_nested_means([row.metrics for row in rows]),
        by_client=_nested_means([row.by_client for row in rows]),
        **figures,
    )


def _nested_means(tables: Sequence[Mapping[str, Mapping[str, Any]]]) -> dict[str, dict[str, Any]]:
    def mean(part: str, name: str) -> float | None:
        values = [table.get(part, {}).get(name) for table in tables]
        return None if None in values else fmean(value for value in values if value is not None)

    return {part: {name: mean(part, name) for name in named} for part, named in tables[0].items()}


def _first_of(worst_first: Sequence[Any], values: Sequence[Any]) -> Any:
    return min(values, key=worst_first.index)
