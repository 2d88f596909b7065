"""A model version and its lineage."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import date
from enum import StrEnum
from functools import cached_property
from typing import Annotated, Any

from pydantic import Field, PlainSerializer, PlainValidator

from .aliases import released_as
from .attempts import Attempt
from .gate import Verdict
from .goals import Goal
from .guarantees import Guarantee
from .params import Params
from .params.parser import parse
from .records import JsonRecord

TRAINED = "train"
"""The method of a version that `train` made."""
UNCHANGED = "unchanged"
"""The method of a version that kept its parent's weights."""
FORGET_LOCK = "the forget lock, the directions that were cut out of the weights"


class Status(StrEnum):
    CHAMPION = "champion"
    CHALLENGER = "challenger"
    ARCHIVED = "archived"
    RETIRED = "retired"
    REJECTED = "rejected"

    @property
    def has_weights(self) -> bool:
        return self not in (Status.RETIRED, Status.REJECTED)


@released_as(was_brought="is_imported")
@dataclass(frozen=True)
class Version(JsonRecord):
    """A registered model. No stored field is ever removed or changes its meaning, and a new one has a default."""

    number: Annotated[int, Field(alias="version")]
    status: Status
    parent: int | None
    method: str
    guarantee: Annotated[Guarantee, PlainValidator(Guarantee.from_json), PlainSerializer(Guarantee.to_json)]
    verdict: Verdict
    reasons: tuple[str, ...]
    requests: tuple[str, ...]
    """The requests that it was made to serve."""
    excludes: tuple[str, ...]
    """Every request whose records it was trained without or has unlearned. It has seen those of any other."""
    created: str
    token: str
    """The name of its folder in the workspace."""
    params: Mapping[str, Any]
    code_version: str
    model_digest: str
    ingestion: str
    """The id of the splits and partition that it was trained on."""
    data_before: str
    data_after: str
    removed_records: int = 0
    removed_digest: str | None = None
    """The hash of the removed records' pseudonyms."""
    audit: Mapping[str, Any] = field(default_factory=dict)
    seconds: float = 0.0
    bytes: int = 0
    clients_contacted: int = 0
    details: Mapping[str, Any] = field(default_factory=dict)
    warnings: tuple[str, ...] = ()
    kept_state: tuple[str, ...] = ()
    """What is stored with it for later erasures, and is still shaped by records that it has unlearned."""
    promotes_itself: bool = False
    run_id: str = ""
    goal: Goal = Goal.MATCH_RETRAIN
    attempts: tuple[Attempt, ...] = ()
    """Every method that was tried or skipped for its requests, in order, its own among them."""
    training_records: int = 0
    """The number of records that it has learned from and not unlearned."""
    state_ends: date | None = None
    """The last day on which `kept_state` may be stored."""
    by_client: Mapping[str, Mapping[str, float]] = field(default_factory=dict)
    """Its metrics on each client's held-out records."""
    curve: tuple[Mapping[str, float], ...] = ()
    """The `round`, and the `loss` and utility on test records, at some points of its training."""
    sources: Mapping[str, str] = field(default_factory=dict)
    """The digests of the user's code that it was made with, by the param that names each."""

    @cached_property
    def trained_with(self) -> Params:
        return parse(Params, self.params)

    @property
    def shown_verdict(self) -> str:
        """No attack runs on a model from `train`, so "pass" would claim too much."""
        return "not audited" if self.method == TRAINED and self.verdict is Verdict.PASS else self.verdict.value

    def shown(self) -> dict[str, Any]:
        """As it is printed, where `to_json` is as it is stored."""
        return self.to_json() | {"verdict": self.shown_verdict}

    @property
    def is_imported(self) -> bool:
        """Whether it is a pretrained model that Rescind did not train, or descends from one."""
        return self.trained_with.imports_model


def state_end(version: Version) -> str:
    """When the state that erased records have shaped is deleted, as the end of a sentence."""
    latest = f", or by the first `erase` after {version.state_ends}" if version.state_ends else ""
    return f"it is deleted when a retraining replaces the version{latest}"
