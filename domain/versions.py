"""A model version and its lineage."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from enum import StrEnum
from functools import cached_property
from typing import Any

from .aliases import released_as
from .attempts import Attempt
from .gate import Verdict
from .goals import Goal
from .guarantees import Guarantee
from .params import Params
from .params.parser import parse

TRAINED = "train"
"""Stands in place of a method for a version that `train` made."""
UNCHANGED = "unchanged"
"""The method of a version that kept its parent's weights."""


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
class Version:
    """Stored as JSON: no field is ever removed or changes its meaning, and a new one has a default."""

    number: int
    status: Status
    parent: int | None
    method: str
    guarantee: Guarantee
    verdict: Verdict
    reasons: tuple[str, ...]
    requests: tuple[str, ...]
    """Those that it was made to serve."""
    excludes: tuple[str, ...]
    """Every request whose records it was trained without or has unlearned. It has seen those of any other."""
    created: str
    token: str
    """Names its folder in the workspace."""
    params: Mapping[str, Any]
    code_version: str
    model_digest: str
    ingestion: str
    """Names the splits and partition that it was trained on."""
    data_before: str
    data_after: str
    removed_records: int = 0
    removed_digest: str | None = None
    """Of the removed records' pseudonyms."""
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
    """Every method that was tried or passed over for its requests, in order, its own among them."""
    training_records: int = 0
    """Those that it has learned from and not unlearned."""

    @cached_property
    def trained_with(self) -> Params:
        return parse(Params, self.params)

    @property
    def is_imported(self) -> bool:
        """It is a pretrained model that Rescind did not train, or descends from one."""
        return self.trained_with.imports_model

    def to_json(self) -> dict[str, Any]:
        values = {key: list(value) if isinstance(value, tuple) else value for key, value in asdict(self).items()}
        return {"version": values.pop("number"), **values, "guarantee": self.guarantee.to_json()}

    @classmethod
    def from_json(cls, values: Mapping[str, Any]) -> "Version":
        plain: dict[str, Any] = {key: tuple(item) if isinstance(item, list) else item for key, item in values.items()}
        plain |= {"status": Status(plain["status"]), "verdict": Verdict(plain["verdict"])}
        plain["guarantee"] = Guarantee.from_json(plain["guarantee"])
        plain |= {"goal": Goal(plain["goal"]), "attempts": tuple(map(Attempt.from_json, plain["attempts"]))}
        return cls(number=plain.pop("version"), **plain)
