"""Equal tuning: every method gets the same number of runs, by the same search, on seeds and images of their own."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from math import inf
from typing import Any

from .trial import RETAINED_SETS, Trial

SEARCH_RUNS, RUNS_EACH_SET = 10, 5
SEARCH_SET = "200"
BATCH = {"batch_size": 32}
STEPS = {**BATCH, "max_steps": 40, "check_every": 2, "match": "test"}
RETAINING = {**STEPS, "retain_batch_size": 50}
_MIDDLE_RATES = {"sgd": 0.2, "adam": 0.003}

Config = dict[str, Any]
Point = tuple[str, int, int]
"""An optimiser, the rung of the step size, and the rung of the method's own balance."""


@dataclass(frozen=True)
class Entry:
    method: str
    fixed: Mapping[str, Any]
    balance: str | None = None
    """The setting that trades forgetting against keeping."""
    escalation: Sequence[float] = field(default=(0,))
    """Its values, with the starting one in the middle."""

    def config(self, point: Point) -> Config:
        optimiser, step, candidate = point
        own = {self.balance: self.escalation[len(self.escalation) // 2 + candidate]} if self.balance else {}
        if self.method == "ssd":
            # It takes no steps. Its other setting has the step size's place.
            return {**self.fixed, **own, "dampening": _rounded(2.0**-step)}
        return {
            **self.fixed,
            **own,
            "optimiser": optimiser,
            "learning_rate": _rounded(_MIDDLE_RATES[optimiser] * 2**step),
        }

    def starts(self) -> list[Point]:
        if self.method == "ssd":
            return [("", 0, candidate) for candidate in (0, -1, -2, -3)]
        return [(optimiser, step, 0) for optimiser in _MIDDLE_RATES for step in (0, 2)]

    def neighbours(self, point: Point) -> Iterator[Point]:
        """Nearest first."""
        optimiser, step, candidate = point
        moves = [(up, across) for up in range(-6, 7) for across in range(-3, 4)]
        for up, across in sorted(moves, key=lambda move: (abs(move[0]) + abs(move[1]), max(map(abs, move)), -move[0])):
            if abs(candidate + across) <= len(self.escalation) // 2:
                yield optimiser, step + up, candidate + across


_FRACTIONS = (0.02, 0.1, 0.25, 0.5, 0.75, 0.9, 0.98)
ENTRIES = {
    "orthograd": Entry("orthograd", RETAINING, "alpha", _FRACTIONS),
    "orthograd, mean": Entry("orthograd", {**RETAINING, "against": "mean"}, "alpha", _FRACTIONS),
    "neggrad": Entry("neggrad", STEPS),
    "neggrad+": Entry("neggrad+", RETAINING, "beta", (0.1, 0.3, 0.5, 0.7, 0.85, 0.95, 0.99)),
    "scrub": Entry("scrub", RETAINING, "distillation_weight", (0.001, 0.03, 0.15, 0.5, 1.5, 5, 15)),
    "gdr-gma": Entry("gdr-gma", RETAINING, "loss_threshold", (0, 0.005, 0.01, 0.02, 0.05, 0.15, 0.5)),
    "duck": Entry("duck", RETAINING, "retain_weight", (0.02, 0.1, 0.4, 1.4, 4, 12, 40)),
    "scar": Entry("scar", RETAINING, "retain_weight", (0.02, 0.2, 1, 5, 15, 50, 150)),
    "ssd": Entry("ssd", BATCH, "selection", (1.5, 3, 5, 10, 20, 40, 80)),
}


def tune(entry: Entry, search: Trial, check: Trial) -> dict[str, Any]:
    """A greedy search on one seed. On another, each retained set then searches on from that one's best."""
    scores = _searched(entry, entry.starts(), SEARCH_RUNS, search, SEARCH_SET)
    own = {kept: _searched(entry, [min(scores, key=scores.get)], RUNS_EACH_SET, check, kept) for kept in RETAINED_SETS}
    return {
        "chosen": {kept: entry.config(min(found, key=found.get)) for kept, found in own.items()},
        "search": [[*point, _shown(score)] for point, score in scores.items()],
        "each set": {kept: [[*point, _shown(score)] for point, score in found.items()] for kept, found in own.items()},
    }


def _searched(entry: Entry, starts: Sequence[Point], runs: int, trial: Trial, retained: str) -> dict[Point, float]:
    scores = {point: _score(entry, point, trial, retained) for point in starts}
    while len(scores) < runs:
        point = next(point for point in entry.neighbours(min(scores, key=scores.get)) if point not in scores)
        scores[point] = _score(entry, point, trial, retained)
    return scores


def measure(entry: Entry, config: Config, trial: Trial, retained: str) -> dict[str, Any]:
    return trial.row(entry.method, config, None if entry.method == "neggrad" else retained)


def _score(entry: Entry, point: Point, trial: Trial, retained: str) -> float:
    score = measure(entry, entry.config(point), trial, retained)["uis"]
    return inf if score is None else score


def _shown(score: float) -> float | None:
    return None if score == inf else round(score, 4)


def _rounded(value: float) -> float:
    return float(f"{value:.3g}")
