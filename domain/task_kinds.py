"""What each learning task reads and offers. Other packages add theirs under the entry-point group `rescind.tasks`."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from enum import StrEnum
from functools import cache
from importlib.metadata import entry_points
from typing import Any

from . import schema
from .errors import InputError
from .metrics import CLASS_METRICS, NUMBER_METRICS


class Trait(StrEnum):
    """What a method or an attack may need of a task."""

    HEAD = "head"
    """The model is a head on fitted features, as `model.head` describes it."""
    CLASSES = "classes"
    """Each record has a label, which is one of some classes."""
    NUMBERS = "numbers"
    """Each record has a label, which is a number."""
    PAIRS = "pairs"
    """Each record is an image with its captions."""
    SPEECH = "speech"
    LOGITS = "logits"
    """The model gives logits to distil from."""


@dataclass(frozen=True)
class TaskKind:
    """A task's description. It loads no torch, so the module that defines one must not either."""

    name: str
    model: str
    """`module:Class` of its `LearningTask`, which has the model, the loss and the metrics."""
    traits: frozenset[Trait] = frozenset()
    inputs: Sequence[str] = ()
    """The roles that it reads. If it `reads_tables` and the data has none of them, all other columns are features."""
    needs: Sequence[Sequence[str]] = ()
    """Groups of roles. The data must have one of each."""
    reads_tables: bool = False
    validate: Callable[[Any], Iterable[str]] = lambda _: ()
    """What is wrong with the ingested records, which are a pyarrow table under a shard's column names."""
    metrics: Sequence[str] = ()
    """What `gate.metric` may name."""
    backbone: str | None = None
    """The default for raw images or clips."""
    requirements: Sequence[str] = ()
    """The packages that a registered model needs beside Rescind's own, such as the one that defines the task."""
    why_not_provable: str | None = "no constants are proved for this task's loss."

    @property
    def has_labels(self) -> bool:
        return not self.traits.isdisjoint({Trait.CLASSES, Trait.NUMBERS})


_MODELS = "rescind.algorithms.models"
_OF_A_HEAD: dict[str, Any] = {
    "inputs": (schema.IMAGE, schema.IMAGE_EMBEDDING, schema.TEXT_EMBEDDING),
    "reads_tables": True,
    "backbone": "timm/resnet18.a1_in1k",
}
CLASSIFY = TaskKind(
    "classify",
    f"{_MODELS}.classify.task:Classify",
    frozenset({Trait.HEAD, Trait.CLASSES, Trait.LOGITS}),
    metrics=CLASS_METRICS,
    why_not_provable=None,
    **_OF_A_HEAD,
)
_BUILT_IN = (
    CLASSIFY,
    TaskKind(
        "retrieve",
        f"{_MODELS}.retrieval.task:Retrieve",
        frozenset({Trait.PAIRS, Trait.LOGITS}),
        inputs=(schema.IMAGE, schema.CAPTIONS, schema.IMAGE_EMBEDDING, schema.TEXT_EMBEDDING),
        needs=((schema.IMAGE, schema.IMAGE_EMBEDDING), (schema.CAPTIONS, schema.TEXT_EMBEDDING)),
        metrics=[f"{way}_r{rank}" for way in ("text_to_image", "image_to_text") for rank in (1, 5, 10)],
        backbone="google/siglip-base-patch16-224",
        why_not_provable="the contrastive loss ties the records of a batch together, and the proofs need each "
        "record's loss to stand alone.",
    ),
    TaskKind(
        "transcribe",
        f"{_MODELS}.transcription.task:Transcribe",
        frozenset({Trait.SPEECH, Trait.LOGITS}),
        inputs=(schema.AUDIO, schema.TEXT),
        needs=((schema.AUDIO,), (schema.TEXT,)),
        metrics=("word_accuracy",),
        backbone="openai/whisper-tiny",
        why_not_provable="adapters inside Whisper are trained, and that loss is neither convex nor of known "
        "smoothness.",
    ),
    TaskKind(
        "regress",
        f"{_MODELS}.regression:Regress",
        frozenset({Trait.HEAD, Trait.NUMBERS}),
        metrics=NUMBER_METRICS,
        why_not_provable="a numeric label has no bound, so neither has a record's gradient.",
        **_OF_A_HEAD,
    ),
)


@cache
def task_kinds() -> dict[str, TaskKind]:
    found: dict[str, TaskKind] = {}
    for kind in (*_BUILT_IN, *(entry.load() for entry in entry_points(group="rescind.tasks"))):
        if found.setdefault(kind.name, kind) is not kind:
            raise InputError(f"{kind.model} registers the task {kind.name!r}, a name that is taken. Rename it.")
    return found


def tasks_with(*traits: Trait, without: Trait | None = None) -> tuple[str, ...]:
    """The names of the tasks that have all of these traits. A method declares what it needs in this way."""
    return tuple(name for name, kind in task_kinds().items() if kind.traits >= {*traits} and without not in kind.traits)
