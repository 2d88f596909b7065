"""The settings that all stepwise methods have."""

from dataclasses import dataclass
from typing import Literal

from ....domain.params.setting import Section, setting

OptimiserName = Literal["sgd", "adam"]


def optimiser_setting(default: OptimiserName) -> OptimiserName:
    return setting(default, "What turns a gradient into a step.")


@dataclass(frozen=True)
class TargetConfig(Section):
    target: float | None = setting(
        None, "To suppress: the forgotten records' utility to get down to. null: 0.01, or 0.1 for speech.", ge=0, le=1
    )
    check_records: int | None = setting(None, "Most records in a check. null: 1,000, or 12 for speech.", ge=1)
    batch_size: int | None = setting(None, "Forgotten records in a batch. null: training's, or 4 for speech.", ge=1)


@dataclass(frozen=True)
class StepwiseConfig(TargetConfig):
    optimiser: OptimiserName = optimiser_setting("sgd")
    learning_rate: float | None = setting(None, "Step size. null: a share of training's.", gt=0)
    clip: float | None = setting(5.0, "Longest gradient. null: no clipping.", gt=0)
    max_steps: int = setting(200, "The cap on steps, over all holders.", ge=1)
    early_stop: bool = setting(
        True, "Stop at the goal's target. To match retraining, the audit then has half the records."
    )
    match: Literal["held-out", "test"] = setting(
        "held-out", "To match retraining: stop at held-out records' loss, or at the old model's test utility."
    )
    check_every: int | None = setting(None, "Steps between checks. null: 1, or 10 for speech.", ge=1)


@dataclass(frozen=True)
class RetainingConfig(StepwiseConfig):
    retain_batch_size: int | None = setting(None, "Retained records in a batch. null: batch_size.", ge=1)


@dataclass(frozen=True)
class TaskDefaults:
    target: float = 0.01
    check_records: int = 1000
    check_every: int = 1
    batch_size: int | None = None


def defaults_for(task: str) -> TaskDefaults:
    """Checking speech means decoding it, and a wrong transcript still has some words right."""
    return TaskDefaults(0.1, 12, 10, 4) if task == "transcribe" else TaskDefaults()
