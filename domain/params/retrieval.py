"""The adapters and loss of the `retrieve` task."""

from dataclasses import dataclass
from typing import Literal

from .setting import Section, setting


@dataclass(frozen=True)
class LoraParams(Section):
    depth: Literal["output", "all"] | int = setting(
        "output", "Where the adapters sit: on the output embeddings, in the last k blocks, or in all of them."
    )
    rank: int = setting(32, "Rank of each adapter.", ge=1)
