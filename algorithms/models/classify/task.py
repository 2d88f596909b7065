"""The `classify` task."""

from dataclasses import replace
from typing import Any, Self

import pyarrow as pa
import torch
from torch import Tensor

from ....domain import schema
from ....domain.params import Params
from ....domain.params.model import ModelParams
from ....domain.task_kinds import CLASSIFY
from ...core.feature_cache import FeatureCache
from ...core.standing import orders_by_label, standing
from ...core.task import Assessment, Records, Scored
from ...federation.federation import Federation
from ...federation.scope import Part
from .feature_statistics import FeatureStatistics
from .finetune import Tuning
from .inputs import InputSpec, as_categories
from .labels import held_labels
from .preprocessor import Preprocessor, in_natural_order, positions
from .pretrain import pretrain
from .scoring import class_scores
from .supervised import Supervised, named_loss, require_public_records


class Classify(Supervised):
    """A record's `label` is a place in the class list, or -1."""

    name = CLASSIFY.name
    utility_metric = "accuracy"

    @classmethod
    def fit(cls, params: Params, federation: Federation) -> Self:
        if params.model.tunes_backbone:
            return cls._for_fine_tuning(params, federation)
        task = cls.fit_preprocessing(params, federation)
        if not params.model.linearise:
            return task
        pretrained = pretrain(task.head, federation.server.records(task, Part.PUBLIC), params.model, params.seed)
        return cls(params.model, task.preprocessor, task.backbone_digest, pretrained)

    @classmethod
    def _with_all_classes(
        cls, statistics: FeatureStatistics, params: Params, federation: Federation
    ) -> FeatureStatistics:
        """A checkpoint knows classes that the workspace may have only test records of."""
        if not params.model.checkpoint:
            return statistics
        names = held_labels(federation, params.model, Part.TEST, Part.PUBLIC).names
        return replace(statistics, labels={**dict.fromkeys(names, 0), **statistics.labels})

    @classmethod
    def _for_fine_tuning(cls, params: Params, federation: Federation) -> Self:
        """The backbone prepares its own images, so at most the class list is fitted."""
        tuning = Tuning.of(params, federation.server.columns)
        if tuning.classes:
            labels = held_labels(federation, params.model, Part.TEST, Part.PUBLIC)
            tuning.classes.check(labels.names, labels.private)
        classes = tuning.classes.names if tuning.classes else in_natural_order(_labels(federation, params.model))
        spec = InputSpec(vector=schema.IMAGE, backbone=tuning.backbone, image_size=tuning.image_size)
        return cls(
            params.model,
            Preprocessor(spec, [], [], [], [], classes),
            tuning.weights_digest,
            tuning=tuning,
            loss=named_loss(params.model),
        )

    def encode(self, rows: pa.Table, cache: FeatureCache) -> dict[str, Tensor]:
        return {"features": self._features(rows, cache), "label": self._places(as_categories(rows[schema.LABEL]))}

    def own_losses(self, outputs: Tensor, labels: Tensor) -> Tensor:
        return self.head.losses(outputs, labels)

    def training_losses(self, outputs: Tensor, labels: Tensor) -> Tensor:
        known = labels.clamp(min=0)
        losses = self._user_losses(outputs, known) * (labels >= 0) if self.loss else self.own_losses(outputs, labels)
        weights = self.preprocessor.class_weights
        return losses * outputs.new_tensor(weights)[known] if weights else losses

    @property
    def classes(self) -> tuple[str | None, ...]:
        return tuple(self.preprocessor.classes)

    def logits(self, weights: Tensor, batch: Records, seed: int = 0) -> tuple[Tensor, Tensor]:
        outputs = self.outputs(weights, batch["features"])
        return outputs[:, None], outputs.new_ones(len(outputs), 1, dtype=torch.bool)

    @torch.no_grad()
    def assess(self, weights: Tensor, records: Records, gallery: Records | None = None) -> Assessment:
        outputs = self.outputs(weights, records["features"])
        correct = self._live(outputs).argmax(dim=1) == records["label"]
        losses, (margins, ranks) = self.own_losses(outputs, records["label"]), standing(outputs, records["label"])
        return Assessment(losses, {self.utility_metric: correct.double()}, margins=margins, ranks=ranks)

    def constant_utility(self, records: Records) -> float:
        """The accuracy of always naming the commonest of the classes that the model knows."""
        labels = records["label"]
        return labels[labels >= 0].bincount(minlength=1).max().item() / len(records)

    @torch.no_grad()
    def outranks_constant(self, weights: Tensor, records: Records) -> bool:
        return orders_by_label(self.outputs(weights, records["features"]), records["label"])

    @torch.no_grad()
    def predict(self, weights: Tensor, rows: pa.Table) -> dict[str, Any]:
        outputs = self._live(self.outputs(weights, self._features(rows, FeatureCache(), strict=True)))
        scores, classes = self.head.scores(outputs).double().numpy(), self.preprocessor.classes
        named = {f"score_{name}": scores[:, place] for place, name in enumerate(classes) if name is not None}
        return {"prediction": [classes[place] for place in outputs.argmax(dim=1).tolist()], **named}

    @torch.no_grad()
    def score(self, weights: Tensor, records: Records) -> Scored:
        scores = self.head.scores(self._live(self.outputs(weights, records["features"])))
        return class_scores(scores.double().numpy(), records["label"].numpy())

    def without_erased_values(self, federation: Federation) -> Self:
        if (self.tuning and self.tuning.classes) or self.settings.checkpoint:
            # The class list is the checkpoint's.
            return self
        return self.with_preprocessor(self.preprocessor.with_only(_labels(federation, self.settings)))

    def _places(self, labels: pa.Array) -> Tensor:
        if self.tuning and self.tuning.classes:
            return torch.tensor(list(map(self.tuning.classes.place, labels.to_pylist())), dtype=torch.int64)
        return torch.from_numpy(positions(labels, self.preprocessor.classes))

    def _live(self, outputs: Tensor) -> Tensor:
        """An erased class keeps its place in the weights, but is never predicted."""
        return self.head.logits(outputs).masked_fill(
            torch.tensor([name is None for name in self.preprocessor.classes]), -torch.inf
        )


def _labels(federation: Federation, settings: ModelParams) -> frozenset[str]:
    if settings.fit_on == "clients":
        return held_labels(federation, settings).names
    require_public_records(federation)
    return held_labels(federation, settings, Part.PUBLIC, clients=False).names
