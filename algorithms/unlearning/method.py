"""The unlearning-method seam."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, ClassVar, Generic, TypeVar

from ...domain.goals import Goal
from ...domain.guarantees import Guarantee, GuaranteeKind
from ...domain.params import Params
from ...domain.params.setting import Section
from ...domain.requests import RequestKind
from ..archive import Archive
from ..federation.federation import Federation
from ..federation.local_training import Schedule
from ..federation.resuming import Resumption
from ..keeper import Keeper
from ..models.model import Model

if TYPE_CHECKING:
    import pyarrow as pa

Config = TypeVar("Config", bound=Section)

ALL_TASKS = ("classify", "retrieve", "transcribe")


@dataclass(frozen=True)
class Erasure:
    """One batch of requests against one model."""

    federation: Federation
    """Its scope says which records are to be forgotten. They are still stored while the method runs."""
    model: Model
    params: Params
    """`seed`, `task`, `model`, `federation` and `certification` are those that the model was trained with."""
    archive: Archive
    """A copy of the model's, which becomes the new model's. The method may change it."""
    keepers: Sequence[Keeper] = ()
    """Of all the methods that later erasures may use."""
    guarantee: Guarantee | None = None
    """The model's own, if it came from an erasure."""
    goal: Goal = Goal.MATCH_RETRAIN
    proxy: "pa.Table | None" = None
    """The rows of `retain.proxy`, under a shard's column names. They may have no labels."""
    resumption: Resumption | None = None
    """For a method that trains from scratch."""

    @property
    def kinds(self) -> frozenset[RequestKind]:
        return frozenset(selector.kind for selector in self.federation.scope.forget)

    @property
    def removes_classes(self) -> bool:
        """Whether a request takes a class out of a classifier."""
        return RequestKind.CLASS in self.kinds and bool(self.model.task.classes)

    @property
    def schedule(self) -> Schedule:
        return Schedule.of(self.params, self.model.task)


@dataclass(frozen=True)
class Outcome:
    model: Model
    guarantee: Guarantee
    rebuilt: bool = False
    """Nothing of the old model or its preprocessing went in, and the method has brought the archive up to date."""
    calibrated: bool = False
    """The method looked at the calibration half of the forgotten and held-out records, so the audit must not."""
    details: Mapping[str, Any] = field(default_factory=dict)
    """JSON values for the lineage, such as what a search chose. Never an identity."""
    warnings: tuple[str, ...] = ()


class Method(ABC, Generic[Config]):
    name: ClassVar[str]
    summary: ClassVar[str]
    config_type: ClassVar[type[Section]] = Section
    """The typed contents of `methods.<name>` in params."""
    guarantee: ClassVar[GuaranteeKind] = GuaranteeKind.EMPIRICAL
    """The strongest that it can give."""
    tasks: ClassVar[tuple[str, ...]] = ("classify", "retrieve")
    kinds: ClassVar[tuple[RequestKind, ...]] = tuple(RequestKind)
    goals: ClassVar[tuple[Goal, ...]] = (Goal.MATCH_RETRAIN,)
    replays_training: ClassVar[bool] = False
    """Whether it starts from the initial weights, and so drops what earlier erasures did to the model."""
    contacts: ClassVar[str] = "the remaining clients"
    """Who must take part."""

    def __init__(self, config: Config) -> None:
        self.config = config

    def faults(self, params: Params) -> list[str]:
        """Why it cannot serve a model trained with these params, each reason with its fix."""
        return []

    def request_faults(self, erasure: Erasure) -> list[str]:
        """Why it cannot serve this batch of requests, on a model that it suits."""
        return []

    def keepers(self, params: Params) -> list[Keeper]:
        """What training must store for it."""
        return []

    @abstractmethod
    def run(self, erasure: Erasure) -> Outcome:
        """Must leave `erasure.model` as it is."""

    def verify(self, erasure: Erasure, outcome: Outcome) -> Mapping[str, Any]:
        """Check the result independently and return the evidence, or raise `CheckFailed`. May ask any client."""
        return {}


def empirical(what_was_done: str) -> Guarantee:
    return Guarantee(
        GuaranteeKind.EMPIRICAL, f"{what_was_done} Nothing is proved: only the audit speaks for the result."
    )
