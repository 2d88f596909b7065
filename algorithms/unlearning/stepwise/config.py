"""The settings that all stepwise methods have."""

from dataclasses import dataclass
from math import inf
from typing import Literal

from ....domain.params.setting import Section, setting
from ....domain.task_kinds import Trait, tasks_with

OptimiserName = Literal["sgd", "adam"]


def optimiser_setting(default: OptimiserName) -> OptimiserName:
    return setting(default, "What turns a gradient into a step.")


@dataclass(frozen=True)
class TargetConfig(Section):
    target: float | None = setting(
        None, "To suppress: the forgotten records' utility to get down to. null: 0.01, or 0.2 for speech.", ge=0, le=1
    )
    check_records: int | None = setting(None, "Most records in a check. null: 1,000, or 8 for speech.", ge=1)
    batch_size: int | None = setting(None, "Forgotten records in a batch. null: training's, or 2 for speech.", ge=1)


@dataclass(frozen=True)
class StepwiseConfig(TargetConfig):
    optimiser: OptimiserName | None = setting(None, "What turns a gradient into a step. null: sgd, or adam for speech.")
    learning_rate: float | None = setting(
        None, "Step size. null: a fraction of training's, or 0.02 for adam on speech.", gt=0
    )
    clip: float | None = setting(5.0, "Longest gradient. null: no clipping.", gt=0)
    max_steps: int = setting(200, "The cap on steps, over all forget clients.", ge=1)
    early_stop: bool = setting(
        True, "Stop at the goal's target. To match retraining, the audit then has half the records."
    )
    match: Literal["held-out", "test"] = setting(
        "held-out", "To match retraining: stop at held-out records' loss, or at the old model's test utility."
    )
    check_every: int | None = setting(None, "Steps between checks. null: 1, or 10 for speech.", ge=1)
    loss_cap: float | None = setting(
        None, "To suppress: the loss beyond which ascent leaves a record alone. null: none, or 4 for speech.", gt=0
    )
    settle_steps: int | None = setting(
        None,
        "To suppress: falling steps after the stop, half of max_steps at most. null: 0, 40 for speech, or 20 if aimed.",
        ge=0,
    )


@dataclass(frozen=True)
class RetainingConfig(StepwiseConfig):
    retain_batch_size: int | None = setting(
        None, "Retained records in a batch. null: batch_size, or 6 for speech.", ge=1
    )
    aim: bool = setting(True, "To suppress a speaker: train only an adapter whose A is fitted to react to that voice.")


@dataclass(frozen=True)
class TaskDefaults:
    target: float = 0.01
    check_records: int = 1000
    check_every: int = 1
    batch_size: int | None = None
    retain_batch_size: int | None = None
    optimiser: OptimiserName = "sgd"
    adam_learning_rate: float | None = None
    loss_cap: float = inf
    settle_steps: int = 0


# Checking speech means decoding it, and a wrong transcript still has some words right.
_SPEECH = TaskDefaults(
    target=0.2,
    check_records=8,
    check_every=10,
    batch_size=2,
    retain_batch_size=6,
    optimiser="adam",
    adam_learning_rate=0.02,
    loss_cap=4.0,
    settle_steps=40,
)
AIMED_SETTLE_STEPS = 20


def defaults_for(task: str) -> TaskDefaults:
    return _SPEECH if task in tasks_with(Trait.SPEECH) else TaskDefaults()
