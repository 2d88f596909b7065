"""The model: backbone, head and preprocessing."""

from dataclasses import dataclass
from typing import Literal

from .retrieval import LoraParams
from .setting import Section, setting


@dataclass(frozen=True)
class ModelParams(Section):
    backbone: str | None = setting(None, "A frozen timm, open_clip or transformers model, by name or folder.")
    image_size: int | None = setting(None, "Side of the backbone's input, in pixels. null: its own.", ge=8, le=2048)
    head: Literal["ridge", "softmax", "mlp"] = setting("ridge", "classify: ridge, softmax or mlp.")
    solver: Literal["auto", "fedavg"] = setting(
        "auto", "auto solves a ridge head in closed form; fedavg trains it in rounds, like the other heads."
    )
    ridge: float = setting(1e-3, "classify: μ in the penalty (μ/2)‖w‖², on every parameter.", ge=0)
    hidden: tuple[int, ...] = setting((64,), "Widths of the mlp's hidden layers.")
    fit_on: Literal["clients", "public"] = setting(
        "clients", "Whose records the scaler, vocabulary and class list are fitted on."
    )
    max_categories: int = setting(100, "Most frequent categories kept for each column.", ge=1)
    min_category_records: int = setting(2, "Records that a category needs to get a feature.", ge=1)
    lora: LoraParams = setting(LoraParams(), "retrieve: the adapters on both towers.")

    def __post_init__(self) -> None:
        if self.head == "ridge" and self.ridge == 0:
            raise ValueError("a ridge head needs ridge above 0")
        if any(width < 1 for width in self.hidden):
            raise ValueError(f"hidden widths must be positive, not {list(self.hidden)}")
