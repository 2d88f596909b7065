"""The learning-task seam: all that a method or an attack may know about a model."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Generic, Literal, Self, TypeVar

import torch
from torch import Tensor

from ...domain.keyed import digest_of
from ...domain.params import Params
from .feature_cache import FeatureCache
from .layout import Layout

if TYPE_CHECKING:
    import pyarrow as pa

Clients = TypeVar("Clients")
"""What a task is fitted on: the `Federation`, which is defined in the layer above."""


@dataclass(frozen=True)
class Records:
    """Encoded records. Every tensor has one row for each."""

    tensors: Mapping[str, Tensor]
    streams: Tensor
    """A hash of each record's id, which keys its random draws."""
    subjects: Tensor
    """A hash of each record's subject, which groups records in an audit."""

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        """A part with fewer captions or tokens than another repeats its last, which is how the tasks pad a record."""
        if len(parts) == 1:
            return parts[0]

        def join(tensors: list[Tensor]) -> Tensor:
            if len({tensor.shape[1:] for tensor in tensors}) > 1:
                slots = torch.arange(max(tensor.shape[1] for tensor in tensors))
                tensors = [tensor[:, slots.clamp(max=tensor.shape[1] - 1)] for tensor in tensors]
            return torch.cat(tensors)

        tensors = {name: join([part[name] for part in parts]) for name in parts[0].tensors}
        return cls(tensors, join([part.streams for part in parts]), join([part.subjects for part in parts]))

    def __len__(self) -> int:
        return len(self.streams)

    def __getitem__(self, name: str) -> Tensor:
        return self.tensors[name]

    def take(self, index: Tensor) -> Self:
        tensors = {name: tensor[index] for name, tensor in self.tensors.items()}
        return replace(self, tensors=tensors, streams=self.streams[index], subjects=self.subjects[index])

    def replacing(self, **tensors: Tensor) -> Self:
        return replace(self, tensors={**self.tensors, **tensors})


@dataclass(frozen=True)
class Assessment:
    """How a model does on each record. No value depends on which other records were assessed with it."""

    losses: Tensor
    metrics: Mapping[str, Tensor]
    """Fractions from 0 to 1, the task's `utility_metric` among them, and counts whose means give a pooled rate."""
    cosines: Tensor | None = None
    """The cosine between each record's two sides, if it is a pair."""
    margins: Tensor | None = None
    """The right answer's output minus its best rival's. A temperature multiplies all of them by one number."""
    ranks: Tensor | None = None
    """log(1 + the rivals that reach the right answer), which no increasing function of the outputs changes.

    Both are means where a record has several answers. No empirical result passes the gate on a task without them.
    """


@dataclass(frozen=True)
class Scored:
    metrics: Mapping[str, float]
    calibration: Sequence[tuple[float, float]] = ()
    """The mean predicted probability and the observed frequency, in bins of equal size."""


class LearningTask(ABC, Generic[Clients]):
    """A fitted model without its trainable weights, which are passed in as one flat vector.

    A task travels to the clients with each piece of work, so it holds only small values and loads backbones by name.
    """

    name: ClassVar[str]
    utility_metric: ClassVar[str]
    needs_gallery: ClassVar[bool] = False
    """Whether `assess` ranks records against the server's test records."""
    starts_pretrained: ClassVar[bool] = False
    """Whether the initial weights already make a useful model, which an attack can use as its reference."""
    label_column: ClassVar[str | None] = None
    """The shard column that `predict`'s `prediction` can fill, so that the model can label rows that lack it."""
    couples_records: ClassVar[bool] = False
    """Whether a record's loss depends on the rest of its batch. Such a task overrides `separate_losses`."""

    layout: Layout
    ridge: float
    """μ in the penalty (μ/2)‖w‖² that `objective` adds."""
    default_learning_rate: float
    embedding_kind: Literal["signed", "non-negative"] | None = None
    """The range of `embedded`. None if no trained weight comes before the output layer."""
    keeps_records: bool = True
    """False if encoding is quick and no round needs the records, so that a site need never hold them all."""

    fixed: Tensor | None = None
    """Which entries of the flat vector no step may change, such as batch norm's statistics. None if all are trained."""
    has_buffers: bool = False
    """Whether some of those are measured on records, by `measured_buffers`."""

    @classmethod
    @abstractmethod
    def fit(cls, params: Params, federation: Clients) -> Self:
        """Fit whatever preprocessing the task has, on the federation's retained records."""

    @classmethod
    @abstractmethod
    def from_json(cls, values: Mapping[str, Any]) -> Self: ...

    @abstractmethod
    def to_json(self) -> dict[str, Any]: ...

    @abstractmethod
    def initial_weights(self, seed: int) -> Tensor:
        """The weights that training starts from, which depend on no record."""

    @abstractmethod
    def encode(self, rows: "pa.Table", cache: FeatureCache) -> dict[str, Tensor]:
        """The tensors of `Records`, from a shard's rows (see `domain.schema`). There may be no rows."""

    @abstractmethod
    def losses(self, weights: Tensor, batch: Records, seed: int = 0) -> Tensor:
        """The differentiable training loss of each record. `seed` keys any draw made within the step."""

    @abstractmethod
    def assess(self, weights: Tensor, records: Records, gallery: Records | None = None) -> Assessment: ...

    @abstractmethod
    def predict(self, weights: Tensor, rows: "pa.Table") -> dict[str, Any]:
        """Output columns, from raw inputs under their shard names. Caches nothing."""

    @property
    @abstractmethod
    def input_columns(self) -> tuple[str, ...]:
        """The shard columns that `predict` can read."""

    @property
    def classes(self) -> tuple[str | None, ...]:
        """A classifier's classes in the order of its logits, with None for an erased one. `label` indexes them."""
        return ()

    def logits(self, weights: Tensor, batch: Records, seed: int = 0) -> tuple[Tensor, Tensor]:
        """Differentiable, finite logits (records, steps, choices) to distil from, and which steps are not padding.

        A classifier has one step. Shapes and the mask do not depend on the weights.
        """
        raise NotImplementedError(f"The task {self.name} gives no logits.")

    def embedded(self, weights: Tensor, batch: Records) -> tuple[Tensor, Tensor]:
        """The differentiable input of the output layer (records, width), and the logits (records, classes)."""
        raise NotImplementedError(f"The task {self.name} gives no embedding.")

    def separate_losses(self, weights: Tensor, batch: Records, seed: int = 0) -> Tensor:
        """The values of `losses`, and the same gradient of their sum, but each differentiable through its own record.

        Their gradients are what "per-sample gradient" means.
        """
        return self.losses(weights, batch, seed)

    def assess_losses(self, weights: Tensor, records: Records, gallery: Records | None = None) -> Assessment:
        """As `assess`, but the metrics may be left out. Attacks call this, so override it where they are costly."""
        return self.assess(weights, records, gallery)

    def constant_utility(self, records: Records) -> float | None:
        """The utility on these test records of the best model that ignores its input. None if it is not known."""
        return None

    def outranks_constant(self, weights: Tensor, records: Records) -> bool:
        """Whether the scores order these records by label clearly better than chance, whatever the top answers are."""
        return False

    def score(self, weights: Tensor, records: Records) -> "Scored":
        """The metrics that are no mean over records, such as AUROC. They join those of `assess` on the test records."""
        return Scored({})

    def measured_buffers(self, weights: Tensor, batches: Iterable[tuple[Records, int]]) -> Tensor:
        """The weights, with their buffers measured afresh on these seeded batches."""
        return weights

    def export(self, weights: Tensor, folder: Path) -> None:
        """Write the weights in any further format that other tools read, such as PEFT's."""

    def export_for_serving(self, weights: Tensor, folder: Path) -> None:
        """Write what the registered model needs in place of the user's own code."""

    @property
    def sources(self) -> dict[str, str]:
        """The digest of each piece of the user's code that the model depends on, by the param that names it."""
        return {}

    def warnings(self, params: Params) -> list[str]:
        """What the user should check about how the columns were read. Never a value from them."""
        return []

    def refitted(self, params: Params, federation: Clients) -> "Refit | None":
        """The same layout, with its preprocessing fitted on the retained records. None if that changes nothing."""
        return None

    def without_erased_values(self, federation: Clients) -> Self:
        """The same layout, without the names of classes that only erased records had."""
        return self

    def objective(self, weights: Tensor, batch: Records, seed: int = 0) -> Tensor:
        mean_loss = self.losses(weights, batch, seed).mean()
        return mean_loss + self.ridge / 2 * torch.dot(weights, weights) if self.ridge else mean_loss

    def direct_gradient(self, weights: Tensor, batch: Records, seed: int = 0) -> Tensor | None:
        """The objective's gradient as a new tensor, where a formula is faster than autograd. FedAvg steps along it."""
        return None

    @cached_property
    def digest(self) -> str:
        return digest_of([self.name, self.to_json()])

    @property
    def encoding_digest(self) -> str:
        """Equal for tasks whose `encode` gives the same, so that they can share records."""
        return self.digest


@dataclass(frozen=True)
class Refit:
    task: LearningTask
    carry: Callable[[Tensor], Tensor]
    """The linear map from weights of the old task to weights of this one."""
