"""The LoRA adapters, and the loss of the `retrieve` task."""

from dataclasses import dataclass
from typing import Literal

from .setting import Section, setting


@dataclass(frozen=True)
class LoraParams(Section):
    depth: Literal["output", "all"] | int = setting(
        "output", "Where they sit: a number k (the last k blocks), all, or output (the embeddings; classify: as 1)."
    )
    layers: Literal["mlp_output", "mlp", "all"] = setting(
        "mlp", "Which layers of a block get one: mlp_output (the cheapest), mlp, or all (attention too)."
    )
    rank: int = setting(64, "Rank of each adapter.", ge=1, le=1024)
    train_a: bool = setting(False, "Train A as well as B. FedAvg's mean of the factors is then not the mean of B·A.")
    logit_scale: float = setting(50.0, "Fixed multiplier of the cosines in the contrastive loss.", gt=0, le=1000)

    def __post_init__(self) -> None:
        if isinstance(self.depth, int) and self.depth < 1:
            raise ValueError(f"depth must be output, all, or a number of blocks from 1, not {self.depth}")
