"""When to stop. The forget clients measure samples of their forgotten records, and the server pools the figures.

To match retraining, only the calibration half is looked at, so that the audit's half stays independent of the stop.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from math import ceil
from typing import Any, Literal

from torch import Tensor

from ....domain.goals import Goal
from ....domain.keyed import keyed_int
from ....domain.requests import RequestKind
from ....domain.sites import OperationKind
from ...core.streams import first_drawn
from ...core.task import LearningTask, Records
from ...evaluation.metrics import calibration_half
from ...federation.federation import Federation
from ...federation.operations import operation
from ...federation.scope import Part
from ...federation.site import Site
from ..gradient_steps import held_out_loss
from ..method import Erasure
from .config import TargetConfig, defaults_for

_BISECTIONS = 4

Mean = tuple[int, float]
"""How many records, and their mean."""


@dataclass(frozen=True)
class Sample:
    """What each check looks at."""

    task: LearningTask
    seed: int
    calibration_only: bool
    gallery: Records | None

    def of(self, site: Site, part: Part, size: int) -> Records:
        records = site.records(self.task, part)
        if self.calibration_only:
            records = records.take(calibration_half(records.subjects, self.seed))
        return records.take(first_drawn(records.streams, size, keyed_int(self.seed, "check")))


@dataclass(frozen=True)
class Target:
    rule: Literal["utility", "held-out", "test"]
    level: float
    federation: Federation
    sample: Sample
    sizes: Mapping[str, int]
    """The forget clients that are asked, and for how many records at most."""

    @property
    def on_loss(self) -> bool:
        return self.rule == "held-out"

    def measure(self, weights: Tensor) -> float | None:
        """The sample's loss or utility at these weights. None if the sample is empty."""
        shared = {"sample": self.sample, "weights": weights, "on_loss": self.on_loss}
        return _pooled(self.federation.run(_measured, self.sizes, each=_each(self.sizes), **shared).values())

    def is_met(self, measured: float) -> bool:
        return measured >= self.level if self.on_loss else measured <= self.level

    def first_met_between(self, short: Tensor, past: Tensor, measured: float) -> tuple[Tensor, float]:
        """Ascent speeds up as it goes, so the last steps overshoot. Too much forgetting is as telling as too little."""
        for _ in range(_BISECTIONS):
            found = self.measure(middle := short.lerp(past, 0.5))
            assert found is not None
            short, past, measured = (short, middle, found) if self.is_met(found) else (middle, past, measured)
        return past, measured

    def details(self, measured: float) -> dict[str, Any]:
        return {"stop": self.rule, "target": self.level, "measured": measured, "target_met": self.is_met(measured)}

    def shortfall(self, measured: float) -> str:
        figure, side = ("loss", "least") if self.on_loss else (self.sample.task.utility_metric, "most")
        return (
            f"The target was missed: the forgotten records' {figure} is {measured:.3g}, "
            f"and should be at {side} {self.level:.3g}."
        )


def target_errors(erasure: Erasure) -> list[str]:
    if erasure.goal is Goal.MATCH_RETRAIN and erasure.removes_classes and erasure.kinds != {RequestKind.CLASS}:
        return [
            "a class and other records need different stopping rules, and the batch has both. "
            "Hold one kind of request with `rescind request hold`, or choose another method."
        ]
    return []


def target_of(erasure: Erasure, config: TargetConfig, match: str = "held-out") -> Target | None:
    """The goal's target. Without held-out records to match, it is the test split's. None if that is empty too."""
    federation, model, seed = erasure.federation, erasure.model, erasure.params.seed
    task, defaults = model.task, defaults_for(model.task.name)
    size = config.check_records or defaults.check_records
    sizes = {name: ceil(size * fraction) for name, fraction in forget_fractions(federation).items()}

    def test_records() -> Records:
        return Sample(task, seed, False, None).of(federation.server, Part.TEST, size)

    suppresses = erasure.goal is Goal.SUPPRESS
    sample = Sample(
        task, seed, not suppresses, test_records() if task.needs_gallery and not federation.count(Part.TEST) else None
    )
    # A classifier that was retrained without a class never predicts it.
    if suppresses or erasure.removes_classes:
        return Target("utility", defaults.target if config.target is None else config.target, federation, sample, sizes)
    if match == "held-out":
        shared = {"sample": sample, "weights": model.weights, "is_imported": erasure.params.imports_model}
        levels = federation.run(_held_out_level, sizes, each=_each(sizes), **shared)
        if (level := _pooled(levels.values())) is not None:
            return Target(
                "held-out", level, federation, sample, {name: sizes[name] for name in sizes if levels[name][0]}
            )
    if not federation.server.count(Part.TEST):
        return None
    utilities = task.assess(model.weights, test_records(), sample.gallery).metrics[task.utility_metric]
    return Target("test", utilities.mean().item(), federation, sample, sizes)


def forget_fractions(federation: Federation) -> dict[str, float]:
    return {
        name: federation.counts[name][Part.FORGET] / federation.count(Part.FORGET)
        for name in federation.forget_clients()
    }


def _each(sizes: Mapping[str, int]) -> dict[str, dict[str, int]]:
    return {name: {"size": size} for name, size in sizes.items()}


def _pooled(means: Iterable[Mean]) -> float | None:
    found = [(count, mean) for count, mean in means if count]
    return sum(count * mean for count, mean in found) / sum(count for count, _ in found) if found else None


@operation(OperationKind.COUNTS)
def _measured(site: Site, sample: Sample, size: int, weights: Tensor, on_loss: bool) -> Mean:
    records = sample.of(site, Part.FORGET, size)
    if not len(records):
        return 0, 0.0
    task, given = sample.task, (weights, records, site.gallery(sample.task, sample.gallery))
    values = task.assess_losses(*given).losses if on_loss else task.assess(*given).metrics[task.utility_metric]
    return len(records), values.mean().item()


@operation(OperationKind.COUNTS)
def _held_out_level(site: Site, sample: Sample, size: int, weights: Tensor, is_imported: bool) -> Mean:
    if not site.count(Part.NON_MEMBERS):
        return 0, 0.0
    members, others = (sample.of(site, part, size) for part in (Part.FORGET, Part.NON_MEMBERS))
    if not len(members) or not len(others):
        return 0, 0.0
    gallery = site.gallery(sample.task, sample.gallery)
    level = held_out_loss(sample.task, weights, members, others, gallery, sample.seed, is_imported=is_imported)
    return len(members), level
