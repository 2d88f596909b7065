"""The `regress` task."""

from collections.abc import Mapping
from typing import Any

import pyarrow as pa
import torch
from torch import Tensor

from ...domain import schema
from ..core.feature_cache import FeatureCache
from ..core.task import Assessment, Records, Scored
from .classify.inputs import as_targets
from .classify.preprocessor import Preprocessor
from .classify.rescaling import Rescaling
from .classify.scoring import number_scores
from .classify.supervised import Supervised


class Regress(Supervised):
    """A record's `label` is its number, centred and scaled as the training records' are."""

    name = "regress"
    utility_metric = "explained"
    """1 − the squared error over the training labels' variance. Its mean is near R², and it exists for one record."""

    def encode(self, rows: pa.Table, cache: FeatureCache) -> dict[str, Tensor]:
        targets = (as_targets(rows[schema.LABEL]) - self.preprocessor.target_mean) / self.preprocessor.target_scale
        return {"features": self._features(rows, cache), "label": torch.from_numpy(targets).to(self.head.dtype)}

    def own_losses(self, outputs: Tensor, labels: Tensor) -> Tensor:
        return (outputs[:, 0] - labels).square() / 2

    def training_losses(self, outputs: Tensor, labels: Tensor) -> Tensor:
        return self._user_losses(outputs[:, 0], labels) if self.loss else self.own_losses(outputs, labels)

    @torch.no_grad()
    def assess(self, weights: Tensor, records: Records, gallery: Records | None = None) -> Assessment:
        losses = self.own_losses(self.outputs(weights, records["features"]), records["label"])
        errors = (2 * losses).sqrt()
        return Assessment(losses, {self.utility_metric: 1 - 2 * losses.double()}, margins=-errors, ranks=errors.log1p())

    def constant_utility(self, records: Records) -> float:
        return max(1 - records["label"].double().var(correction=0).item(), 0.0)

    @torch.no_grad()
    def score(self, weights: Tensor, records: Records) -> Scored:
        outputs = self.outputs(weights, records["features"])[:, 0]
        return number_scores(self._in_units(outputs), self._in_units(records["label"]))

    @torch.no_grad()
    def predict(self, weights: Tensor, rows: pa.Table) -> dict[str, Any]:
        return {
            "prediction": self._in_units(self.outputs(weights, self._features(rows, FeatureCache(), strict=True))[:, 0])
        }

    def _in_units(self, values: Tensor) -> Any:
        return values.double().numpy() * self.preprocessor.target_scale + self.preprocessor.target_mean

    def _carried(self, tensors: Mapping[str, Tensor], rescaling: Rescaling, new: Preprocessor) -> dict[str, Tensor]:
        """The output layer takes up the labels' new scale. Their new mean moves every prediction by its own change."""
        carried = super()._carried(tensors, rescaling, new)
        last = list(carried)[-1].rpartition(".")[0]
        output_layer = [] if self.blueprint else [name for name in carried if name.rpartition(".")[0] == last]
        return carried | {
            name: carried[name] * (self.preprocessor.target_scale / new.target_scale) for name in output_layer
        }
