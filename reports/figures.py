"""Figures as text. What is missing is never a number."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from math import isfinite

from ..domain.audits import Attack, Rate

NOT_MEASURED = "not measured"
NOT_RUN = "not run"


@dataclass(frozen=True)
class Table:
    header: Sequence[str]
    """A line break starts a cell's small print, here and in the rows."""
    rows: Sequence[Sequence[str]]
    notes: Sequence[str] = ()
    marked: int | None = None
    """The column of the version under review."""


def number(value: float | None, style: str = ".3f") -> str:
    return format(value, style) if value is not None and isfinite(value) else NOT_MEASURED


def interval(value: float | None, low: float | None, high: float | None, style: str = ".3f") -> str:
    if value is None or low is None or high is None:
        return number(value, style)
    return f"{number(value, style)}\n{number(low, style)} to {number(high, style)}"


def auc(attack: Attack | None) -> str:
    return interval(attack.auc, attack.low, attack.high) if attack else NOT_MEASURED


def rate(share: Rate | None) -> str:
    return interval(share.value, share.low, share.high, ".1%") if share else NOT_MEASURED


def in_line(cell: str) -> str:
    """A cell's text for use in a sentence."""
    value, _, small = cell.partition("\n")
    return f"{value} ({small})" if small else value


def duration(seconds: float | None) -> str:
    return NOT_MEASURED if seconds is None else f"{seconds:{',.0f' if seconds >= 100 else '.3g'}} s"


def size(count: int | None) -> str:
    if count is None:
        return NOT_MEASURED
    units = [(1e9, "GB"), (1e6, "MB"), (1e3, "kB")]
    return next((f"{count / unit:,.1f} {name}" for unit, name in units if count >= unit), f"{count} B")


def moment(iso: str) -> str:
    return f"{datetime.fromisoformat(iso).astimezone(UTC):%Y-%m-%d %H:%M} UTC"


def clipped(text: str, most: int) -> str:
    return text if len(text) <= most else text[: most - 1] + "…"
