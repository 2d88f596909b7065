"""What can be said of a model after an erasure."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from enum import StrEnum
from typing import Any

BACKBONE_CAVEAT = (
    "The model is built on a pretrained backbone, which no guarantee covers: "
    "if that was trained on the records, it still holds what it learned from them."
)
NUMBERS_CAVEAT = (
    "This holds for the table as it was stored. The release that stored it did not keep the cells as written, and left "
    "a column with decimal commas as text if one cell was no number, so a new workspace may read it otherwise."
)
CLIENTS_CAVEAT = (
    "This holds for the clients as they were drawn. The release that drew them went by each subject's first record, "
    "so a new workspace may put the other records of these subjects on other clients."
)
SPLITS_CAVEAT = (
    "This holds for the splits as they are stored. No record of the {} split is left, and a new workspace would draw "
    "one from the training records."
)


class GuaranteeKind(StrEnum):
    """The kinds of guarantee, from the weakest to the strongest."""

    EMPIRICAL = "empirical"
    CERTIFIED = "certified"
    EXACT = "exact"

    @property
    def strength(self) -> int:
        return list(GuaranteeKind).index(self)


@dataclass(frozen=True)
class Guarantee:
    kind: GuaranteeKind
    statement: str
    """What is claimed and why, in one or two plain sentences."""
    evidence: Mapping[str, Any] = field(default_factory=dict)
    """JSON values: the numerical check of an exact result, or every input of a certificate."""

    def to_json(self) -> dict[str, Any]:
        """The stored form is flat: the keys of the evidence stand beside `kind` and `statement`."""
        return {"kind": self.kind.value, "statement": self.statement, **self.evidence}

    @classmethod
    def from_json(cls, values: Mapping[str, Any]) -> "Guarantee":
        evidence = {key: value for key, value in values.items() if key not in ("kind", "statement")}
        return cls(GuaranteeKind(values["kind"]), values["statement"], evidence)

    def on_backbone(self, backbone: str | None) -> "Guarantee":
        """Training from scratch starts from the backbone as it came, and Rescind cannot know what that has seen."""
        return replace(self, statement=f"{self.statement} {BACKBONE_CAVEAT}") if backbone else self

    def after(self, parent: "Guarantee") -> "Guarantee":
        """The guarantee of a model made from its parent's weights: the weaker of the two."""
        if parent.kind.strength >= self.kind.strength:
            return self
        return Guarantee(
            parent.kind,
            f"This step alone is {self.kind}, but it starts from a model whose guarantee is {parent.kind}.",
            {"step": self.to_json()},
        )
