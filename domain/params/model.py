"""The model: backbone, head and preprocessing."""

from dataclasses import dataclass
from typing import Literal

from .retrieval import LoraParams
from .setting import Section, setting
from .speech import SpeechParams

TEXT_ENCODER = "sentence-transformers/all-MiniLM-L6-v2@1110a243fdf4706b3f48f1d95db1a4f5529b4d41"


@dataclass(frozen=True)
class ModelParams(Section):
    backbone: str | None = setting(None, "A timm, open_clip or transformers model, by name or folder.")
    image_size: int | None = setting(
        None, "Side of an image. null: the backbone's own. With no backbone, the head reads the pixels.", ge=8, le=2048
    )
    greyscale: bool = setting(False, "classify: read raw pixels as one channel, not three.")
    head: Literal["ridge", "softmax", "mlp", "cnn", "pretrained", "factory", "kernel", "cca"] = setting(
        "ridge", "kernel, ridge, softmax, mlp, cnn, pretrained (the backbone's own) or factory. For retrieve: cca."
    )
    random_features: int = setting(
        2048, "kernel: the most random features. Cost grows as their square.", ge=2, le=16_384
    )
    known_subjects: bool = setting(False, "kernel: choose it for new rows of the people that it is trained on.")
    factory: str | None = setting(None, "package.module:build, where build(inputs, outputs) returns your nn.Module.")
    checkpoint: str | None = setting(None, "A state dict of that module to start from. It then gets unscaled inputs.")
    loss: str | None = setting(None, "package.module:name of your loss, of outputs and labels. null: the head's own.")
    class_weight: Literal["balanced"] | None = setting(None, "balanced weights each class by its inverse frequency.")
    text_encoder: str = setting(TEXT_ENCODER, "The frozen sentence encoder that reads data.text: a hub name or folder.")
    fine_tune: Literal["lora", "last_block"] | None = setting(
        None, "classify: train lora or the last_block too. null: neither, but a pretrained head gets lora."
    )
    solver: Literal["auto", "fedavg"] = setting(
        "auto", "auto solves a ridge head in closed form; fedavg trains it in rounds, like the other heads."
    )
    ridge: float = setting(
        1e-3, "classify: μ in the penalty (μ/2)‖w‖², on every parameter. Unused in fine-tuning.", ge=0
    )
    hidden: tuple[int, ...] = setting((64,), "Widths of the hidden layers of an mlp, or of a cnn's dense ones.")
    filters: tuple[int, ...] = setting((8, 16), "Channels of the cnn's convolutions. Each halves the image's side.")
    activation: Literal["relu", "smelu"] = setting("relu", "Of an mlp or cnn: relu, or smelu, which is smooth.")
    linearise: bool = setting(
        False, "Pretrain the mlp or cnn on the public split, then train its first-order expansion, as fedremoval needs."
    )
    pretrain_steps: int = setting(1000, "Adam steps of that pretraining.", ge=1)
    clip_norm: float | None = setting(
        None, "classify: longest feature vector, its constant 1 included (typically 1.4). null: no clipping.", gt=0
    )
    fit_on: Literal["clients", "public"] = setting(
        "clients", "Whose records the scaler, vocabulary and class list are fitted on."
    )
    max_categories: int = setting(100, "Most frequent categories kept for each column.", ge=1)
    min_category_records: int = setting(2, "Records that a category needs to get a feature.", ge=1)
    min_category_subjects: int = setting(1, "A client names a category or class only if so many people share it.", ge=1)
    lora: LoraParams = setting(LoraParams(), "classify and retrieve: the LoRA adapters of a backbone.")
    speech: SpeechParams = setting(SpeechParams(), "transcribe: the language, and the LoRA adapters of Whisper.")

    @property
    def is_quadratic(self) -> bool:
        """Whether a classifier's loss is quadratic in its weights."""
        return (self.head in ("ridge", "kernel") or self.linearise) and not self.changes_loss

    @property
    def changes_loss(self) -> bool:
        return self.loss is not None or self.class_weight is not None

    @property
    def has_closed_form(self) -> bool:
        """Clipped features are no linear map of a client's own basis, so its statistics would not give them."""
        return self.head in ("ridge", "kernel") and self.solver == "auto" and self.clip_norm is None

    @property
    def tunes_backbone(self) -> bool:
        """Whether a classifier has trained weights inside its backbone."""
        return self.fine_tune is not None or self.head == "pretrained"

    def __post_init__(self) -> None:
        # These two heads are defaults, which give way to the settings that need another.
        if self.factory and self.head in ("ridge", "kernel"):
            object.__setattr__(self, "head", "factory")
        if self.head == "kernel" and not self.has_closed_form:
            object.__setattr__(self, "head", "ridge")
        if (self.head == "factory") != bool(self.factory):
            raise ValueError("factory and head=factory go together; set both, or factory alone")
        if self.checkpoint and not self.factory:
            raise ValueError("checkpoint needs factory, which builds the module that the weights belong to")
        if self.changes_loss and (self.has_closed_form or self.linearise):
            raise ValueError("loss and class_weight need training in rounds, such as head=softmax, and no linearise")
        if self.min_category_subjects > 1 and self.head == "ridge" and self.has_closed_form:
            raise ValueError(
                "a ridge head in closed form needs every category, so with min_category_subjects above 1 "
                "use head=kernel or solver=fedavg"
            )
        if self.class_weight and self.tunes_backbone:
            raise ValueError("class_weight is not available when the backbone is trained")
        if self.fine_tune and self.head not in ("softmax", "pretrained"):
            raise ValueError(f"fine_tune={self.fine_tune} needs head=softmax or head=pretrained, not {self.head}")
        if self.tunes_backbone and self.clip_norm is not None:
            raise ValueError("clip_norm bounds frozen features, so it must be null when the backbone is trained")
        if self.is_quadratic and self.ridge == 0:
            raise ValueError("a ridge head or a linearised network needs ridge above 0")
        if self.linearise and (self.head not in ("mlp", "cnn") or self.fit_on != "public"):
            raise ValueError("linearise needs head=mlp or head=cnn, and fit_on=public")
        if any(width < 1 for width in self.hidden):
            raise ValueError(f"hidden widths must be positive, not {list(self.hidden)}")
        if not self.filters or min(self.filters) < 1:
            raise ValueError(f"filters must be one or more positive numbers, not {list(self.filters)}")
        if self.head == "cnn" and (self.backbone or not self.image_size):
            raise ValueError("a cnn reads raw pixels, so it needs an image_size, such as 32, and no backbone")
