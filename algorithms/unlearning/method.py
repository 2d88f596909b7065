"""The unlearning-method seam."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, ClassVar, Generic, TypeVar

from ...domain.aliases import released_as
from ...domain.goals import Goal
from ...domain.guarantees import Guarantee, GuaranteeKind
from ...domain.params import Params
from ...domain.params.setting import Section
from ...domain.requests import RequestKind
from ...domain.task_kinds import Trait, tasks_with
from ..core.model import Model
from ..core.state_store import StateStore
from ..federation.federation import Federation
from ..federation.hooks import TrainingHook
from ..federation.local_sgd import LocalTrainingConfig
from ..federation.resume import Resumption

if TYPE_CHECKING:
    import pyarrow as pa

Config = TypeVar("Config", bound=Section)

ALL_TASKS = tasks_with()
_RELEASED_NAMES = {"faults": "errors", "request_faults": "request_errors", "keepers": "hooks"}


@released_as(archive="state_store", keepers="hooks")
@dataclass(frozen=True)
class Erasure:
    """One batch of requests against one model."""

    federation: Federation
    """Its scope says which records are to be forgotten. They are still stored while the method runs."""
    model: Model
    params: Params
    """`seed`, `task`, `model`, `federation` and `certification` are those that the model was trained with."""
    state_store: StateStore
    """A copy of the model's state store, which becomes the new model's. The method may change it."""
    hooks: Sequence[TrainingHook] = ()
    """The training hooks of all the methods that later erasures may use."""
    guarantee: Guarantee | None = None
    """The model's own guarantee, if it came from an erasure."""
    goal: Goal = Goal.MATCH_RETRAIN
    proxy: "pa.Table | None" = None
    """The rows of `retain.proxy`, under a shard's column names. They may have no labels."""
    resumption: Resumption | None = None
    """Where a method that trains from scratch saves its rounds, to resume after a crash."""

    @property
    def kinds(self) -> frozenset[RequestKind]:
        return frozenset(selector.kind for selector in self.federation.scope.forget)

    @property
    def removes_classes(self) -> bool:
        """Whether a request takes a class out of a classifier."""
        return RequestKind.CLASS in self.kinds and bool(self.model.task.classes)

    @property
    def schedule(self) -> LocalTrainingConfig:
        return LocalTrainingConfig.of(self.params, self.model.task)


@released_as(rebuilt="from_scratch")
@dataclass(frozen=True)
class Outcome:
    model: Model
    guarantee: Guarantee
    from_scratch: bool = False
    """Nothing of the old model or its preprocessing went in, and the method has brought the state store up to date."""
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
    """The strongest guarantee that it can give."""
    tasks: ClassVar[tuple[str, ...]] = tasks_with(Trait.LOGITS, without=Trait.SPEECH)
    """The tasks that it serves. Declare them by what it needs of a task, with `tasks_with`."""
    kinds: ClassVar[tuple[RequestKind, ...]] = tuple(RequestKind)
    goals: ClassVar[tuple[Goal, ...]] = (Goal.MATCH_RETRAIN,)
    replays_training: ClassVar[bool] = False
    """Whether it starts from the initial weights, and so drops what earlier erasures did to the model."""
    contacts: ClassVar[str] = "the remaining clients"
    """Who must take part."""

    def __init_subclass__(cls, **options: Any) -> None:
        """A subclass may define either the released name of a declaration or the current one, and has both."""
        super().__init_subclass__(**options)
        for old, new in _RELEASED_NAMES.items():
            # A mixin that is no Method may define one too, so the nearest definition counts.
            owner = next(base for base in cls.__mro__ if {old, new} & vars(base).keys())
            defined = vars(owner).get(new, vars(owner).get(old))
            setattr(cls, old, defined)
            setattr(cls, new, defined)

    def __init__(self, config: Config) -> None:
        self.config = config

    def errors(self, params: Params) -> list[str]:
        """Why it cannot serve a model trained with these params, each reason with its fix."""
        return []

    def request_errors(self, erasure: Erasure) -> list[str]:
        """Why it cannot serve this batch of requests, on a model that it suits."""
        return []

    def hooks(self, params: Params) -> list[TrainingHook]:
        """What training must store for it."""
        return []

    def expected_cost(self, erasure: Erasure) -> float | None:
        """Its work or traffic as a fraction of retraining's, for `auto` to weigh. None if it cannot be foreseen."""
        return None

    def calibrates(self, erasure: Erasure) -> bool:
        """Whether it expects to return a `calibrated` outcome, which leaves the audit half of its records."""
        return False

    faults, request_faults, keepers = errors, request_errors, hooks

    @abstractmethod
    def run(self, erasure: Erasure) -> Outcome:
        """Unlearn the records, and leave `erasure.model` as it is."""

    def verify(self, erasure: Erasure, outcome: Outcome) -> Mapping[str, Any]:
        """Check the result independently and return the evidence, or raise `CheckFailed`. May ask any client."""
        return {}


def empirical(what_was_done: str) -> Guarantee:
    return Guarantee(
        GuaranteeKind.EMPIRICAL, f"{what_was_done} Nothing is proved: only the audit speaks for the result."
    )
