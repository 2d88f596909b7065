"""How work is run and judged. Nothing here changes what training produces."""

import re
from dataclasses import dataclass
from math import ceil
from typing import Literal

from ..disclosure import DEFAULT_MIN_SUBJECTS
from .setting import Section, setting


@dataclass(frozen=True)
class PoolParams(Section):
    backend: Literal["ray", "local"] = setting("ray", "Run the clients on Ray actors, or in this process.")
    address: str | None = setting(None, "A Ray cluster of which this machine is a node. null: start Ray locally.")
    nodes: dict[str, str] = setting({}, 'For each client, the Ray resource of its node. "*" stands for all others.')
    cache: str | None = setting(None, "A folder on each of the cluster's nodes for cached features. null: none.")
    actors: int | None = setting(None, "Actors that share the clients. null: as many as fit, up to 8.", ge=1)
    cpus: float = setting(1.0, "CPUs for each actor; rounded up, also its thread count.", gt=0)
    gpus: float | None = setting(None, "GPUs for each actor, such as 0.25. null: an even part of those present.", ge=0)
    retries: int = setting(2, "Further tries for a failed client, before the run fails.", ge=0)

    def __post_init__(self) -> None:
        if self.cache is not None and not self.cache.startswith("/"):
            raise ValueError(f"cache is {self.cache!r}, and must be an absolute path")

    @property
    def threads(self) -> int:
        return ceil(self.cpus)


@dataclass(frozen=True)
class EraseParams(Section):
    method: str = setting("auto", "The default method. auto escalates from the cheapest that can pass the gate.")
    candidates: tuple[str, ...] = setting(("ease", "orthograd"), "The empirical methods that auto may try, in order.")
    methods: tuple[str, ...] | None = setting(
        None, "Methods that training stores state for. null: all that suit the model."
    )
    state_days: int = setting(90, "Days after an inexact erasure until the state that it shaped is deleted.", ge=0)
    promotion: Literal["auto", "review"] = setting(
        "auto", "auto promotes exact and certified results; review leaves every result to `rescind promote`."
    )


@dataclass(frozen=True)
class RetainParams(Section):
    source: Literal["auto", "client", "public"] = setting(
        "auto", "The forget client's other records, or the public split. auto: the first of those that has any."
    )
    proxy: str | None = setting(None, "A table or folder from another source, used in place of either.")
    max_records: int | None = setting(None, "Most retained records that a forget client uses. null: all.", ge=1)


@dataclass(frozen=True)
class AuditParams(Section):
    level: Literal["quick", "standard", "thorough"] = setting(
        "standard", "quick trains nothing; standard, a fifth of a retraining at most; thorough, shadow models."
    )
    shadows: int = setting(16, "thorough: shadow models, an even number. Each costs a training.", ge=4, le=512)
    triggers: str | None = setting(None, "A table or folder of backdoor inputs, labelled as the attacker wants.")
    min_subjects: int = setting(DEFAULT_MIN_SUBJECTS, "Figures on fewer erased people than this are withheld.", ge=1)

    def __post_init__(self) -> None:
        if self.shadows % 2:
            raise ValueError(f"shadows must be even, not {self.shadows}, so that half of them train on each record")


@dataclass(frozen=True)
class GateParams(Section):
    least_guarantee: Literal["empirical", "certified", "exact"] = setting("empirical", "The weakest that may pass.")
    leakage_margin: float = setting(0.1, "How far an empirical result's attack AUC may be from 0.5.", gt=0, lt=0.5)
    max_exposed_fraction: float = setting(
        0.0, "It cannot pass if attacks show that more of the forgotten records than this are exposed.", ge=0, le=1
    )
    metric: str | None = setting(None, "What the next two apply to, such as auroc or rmse. null: the task's utility.")
    max_utility_drop: float = setting(0.1, "How much worse an inexact result may be on the test records.", ge=0)
    min_utility: float = setting(0.0, "The figure that it must reach, or for an error stay under. 0: none.", ge=0)
    max_calibration_rise: float | None = setting(None, "How much calibration error it may gain. null: any.", ge=0)
    max_suppressed_utility: float = setting(
        0.25, "Goal suppress: most utility left on the forgotten records, and on unseen ones like them.", ge=0, le=1
    )


@dataclass(frozen=True)
class CompareParams(Section):
    after_erasures: int | None = setting(10, "Approximate erasures since the last retraining. null: never.", ge=1)
    after_removed_share: float | None = setting(0.3, "Fraction of the training records that they removed.", gt=0, le=1)
    after_utility_drop: float | None = setting(0.1, "Test utility that they lost together.", gt=0, le=1)
    before_purge: Literal["auto", "always", "never"] = setting(
        "auto", "Retrain beside an inexact result, for its review. auto: if that is cheap."
    )
    cheap_seconds: float = setting(30.0, "Retraining is cheap if the last one took no longer than this.", ge=0)


@dataclass(frozen=True)
class RegistryParams(Section):
    name: str = setting("rescind", "The registered model's name in MLflow.")
    endpoints: tuple[str, ...] = setting((), "Addresses where it is served. `verify` asks each for its version.")

    def __post_init__(self) -> None:
        if not all(re.fullmatch(r"https?://[^@\s]+", address) for address in self.endpoints):
            raise ValueError("endpoints must start with http:// or https://, and hold no password")
        if not self.name or any(sign in self.name for sign in "/:@"):
            raise ValueError(f"the name {self.name!r} must be non-empty and free of / : @")
