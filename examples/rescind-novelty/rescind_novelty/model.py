"""A linear autoencoder. A row is as unusual as it is hard to rebuild from two numbers."""

from collections.abc import Mapping, Sequence
from typing import Any, Self

import pyarrow as pa
import torch
from torch import Tensor

from rescind.algorithms.core.feature_cache import FeatureCache
from rescind.algorithms.core.layout import Layout
from rescind.algorithms.core.task import Assessment, LearningTask, Records
from rescind.algorithms.federation.federation import Federation
from rescind.domain.params import Params
from rescind.domain.schema import FEATURE_PREFIX


class Novelty(LearningTask[Federation]):
    name = "novelty"
    utility_metric = "fit"
    ridge = 0.0
    default_learning_rate = 0.05

    def __init__(self, columns: Sequence[str]) -> None:
        self.columns = tuple(columns)
        self.layout = Layout({"basis": (len(columns), 2)})

    @classmethod
    def fit(cls, params: Params, federation: Federation) -> Self:
        return cls(sorted(name for name in federation.server.columns if name.startswith(FEATURE_PREFIX)))

    @classmethod
    def from_json(cls, values: Mapping[str, Any]) -> Self:
        return cls(values["columns"])

    def to_json(self) -> dict[str, Any]:
        return {"columns": list(self.columns)}

    @property
    def input_columns(self) -> tuple[str, ...]:
        return self.columns

    def initial_weights(self, seed: int) -> Tensor:
        return 0.1 * torch.randn(2 * len(self.columns), generator=torch.Generator().manual_seed(seed))

    def encode(self, rows: pa.Table, cache: FeatureCache) -> dict[str, Tensor]:
        return {"values": torch.tensor([rows[name].cast(pa.float32()).to_pylist() for name in self.columns]).T}

    def losses(self, weights: Tensor, batch: Records, seed: int = 0) -> Tensor:
        return self._errors(weights, batch["values"])

    def assess(self, weights: Tensor, records: Records, gallery: Records | None = None) -> Assessment:
        losses = self.losses(weights, records).detach()
        return Assessment(losses, {"fit": (-losses).exp()}, margins=-losses, ranks=losses.log1p())

    def predict(self, weights: Tensor, rows: pa.Table) -> dict[str, Any]:
        return {"novelty": self._errors(weights, self.encode(rows, FeatureCache())["values"]).tolist()}

    def _errors(self, weights: Tensor, values: Tensor) -> Tensor:
        basis = self.layout.unflatten(weights)["basis"]
        return (values @ basis @ basis.T - values).square().mean(dim=1)
