"""The `classify` task."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import pyarrow as pa
import torch
from torch import Tensor

from ....domain import schema
from ....domain.errors import InputError, RetrainNeeded
from ....domain.params import Params
from ....domain.params.model import ModelParams
from ....domain.records import JsonRecord
from ...core.feature_cache import FeatureCache
from ...core.layout import Layout
from ...core.standing import orders_by_label, standing
from ...core.task import Assessment, LearningTask, Records, Refit
from ...federation.federation import Federation
from ...federation.scope import Part
from ..backbones.sources import require_weights
from .feature_statistics import FeatureStatistics, collect_statistics
from .finetune import FineTuned, Tuning
from .heads import make_head
from .inputs import MAX_FEATURES, InputSpec, as_categories, infer_schema, is_word
from .labels import held_labels
from .linearised import Linearised, Pretrained
from .preprocessor import Preprocessor, in_natural_order, positions
from .pretrain import pretrain
from .rescaling import Rescaling

# Certificates rely on the clipped norm, so rounding to single precision must not carry it over the limit.
_CLIP_MARGIN = 1 - 1e-6


@dataclass(frozen=True)
class _Stored(JsonRecord):
    model: ModelParams
    preprocessor: Preprocessor
    backbone_digest: str | None
    pretrained: Pretrained | None = None
    tuning: Tuning | None = None


class Classify(LearningTask[Federation]):
    """Records hold `features` and `label`, a place in the class list or -1."""

    name = "classify"
    utility_metric = "accuracy"
    label_column = schema.LABEL

    def __init__(
        self,
        settings: ModelParams,
        preprocessor: Preprocessor,
        backbone_digest: str | None = None,
        pretrained: Pretrained | None = None,
        tuning: Tuning | None = None,
    ) -> None:
        self.settings = settings
        self.preprocessor = preprocessor
        self.backbone_digest = backbone_digest
        self.pretrained = pretrained
        self.tuning = tuning
        classes = len(preprocessor.classes)
        self.head = FineTuned(tuning, classes) if tuning else make_head(settings, preprocessor.width, classes)
        if pretrained is not None:
            self.head = Linearised(self.head, pretrained)
            self.starts_pretrained = True  # pyright: ignore[reportAttributeAccessIssue]
        self.layout = Layout(self.head.shapes)
        # A ridge would pull the backbone's own weights towards zero.
        self.ridge = 0.0 if tuning else settings.ridge
        self.default_learning_rate = self.head.learning_rate
        self.keeps_records = not settings.has_closed_form or preprocessor.spec.vector == schema.IMAGE
        self.embedding_kind = ("signed" if self.head.is_signed else "non-negative") if self.head.has_embedding else None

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
    def fit_preprocessing(cls, params: Params, federation: Federation) -> Self:
        """All of `fit` but the pretraining."""
        spec = _input_spec(params, federation)
        return cls.of(params, spec, _statistics(federation, spec, params.model))

    @classmethod
    def _for_fine_tuning(cls, params: Params, federation: Federation) -> Self:
        """The backbone prepares its own images, so at most the class list is fitted."""
        tuning = Tuning.of(params, federation.server.columns)
        if tuning.classes:
            labels = held_labels(federation, Part.TEST, Part.PUBLIC)
            tuning.classes.check(labels.names, labels.private)
        classes = tuning.classes.names if tuning.classes else in_natural_order(_labels(federation, params.model))
        spec = InputSpec(vector=schema.IMAGE, backbone=tuning.backbone, image_size=tuning.image_size)
        return cls(params.model, Preprocessor(spec, [], [], [], [], classes), tuning.weights_digest, tuning=tuning)

    @classmethod
    def of(cls, params: Params, spec: InputSpec, statistics: FeatureStatistics) -> Self:
        preprocessor = Preprocessor.fit(spec, statistics, params.model)
        if preprocessor.width > MAX_FEATURES:
            raise InputError(
                f"The columns make {preprocessor.width:,} features, and the limit is {MAX_FEATURES:,}. "
                "Lower model.max_categories, or leave columns out with data.ignore."
            )
        return cls(params.model, preprocessor, spec.load_backbone().weights_digest if spec.backbone else None)

    @classmethod
    def from_json(cls, values: Mapping[str, Any]) -> Self:
        stored = _Stored.from_json(values)
        return cls(stored.model, stored.preprocessor, stored.backbone_digest, stored.pretrained, stored.tuning)

    def to_json(self) -> dict[str, Any]:
        stored = _Stored(self.settings, self.preprocessor, self.backbone_digest, self.pretrained, self.tuning).to_json()
        # The digest covers the stored form, which has no key for a part that the model lacks.
        del stored["model"]["lora"], stored["model"]["speech"]
        return {key: value for key, value in stored.items() if value is not None or key == "backbone_digest"}

    def initial_weights(self, seed: int) -> Tensor:
        return self.layout.flatten(self.head.initial(seed))

    def encode(self, rows: pa.Table, cache: FeatureCache) -> dict[str, Tensor]:
        return {"features": self._features(rows, cache), "label": self._places(as_categories(rows[schema.LABEL]))}

    def outputs(self, weights: Tensor, features: Tensor) -> Tensor:
        # Certified training keeps its weights in double precision, whatever the head's own is.
        features = features.double() if weights.dtype == torch.float64 else features
        return self.head.outputs(self.layout.unflatten(weights), features)

    def losses(self, weights: Tensor, batch: Records, seed: int = 0) -> Tensor:
        return self.head.losses(self.outputs(weights, batch["features"]), batch["label"])

    @property
    def classes(self) -> tuple[str | None, ...]:
        return tuple(self.preprocessor.classes)

    def logits(self, weights: Tensor, batch: Records, seed: int = 0) -> tuple[Tensor, Tensor]:
        outputs = self.outputs(weights, batch["features"])
        return outputs[:, None], outputs.new_ones(len(outputs), 1, dtype=torch.bool)

    def embedded(self, weights: Tensor, batch: Records) -> tuple[Tensor, Tensor]:
        return self.head.embedded(self.layout.unflatten(weights), batch["features"])

    @torch.no_grad()
    def assess(self, weights: Tensor, records: Records, gallery: Records | None = None) -> Assessment:
        outputs = self.outputs(weights, records["features"])
        correct = self._live(outputs).argmax(dim=1) == records["label"]
        losses, (margins, ranks) = self.head.losses(outputs, records["label"]), standing(outputs, records["label"])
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

    @property
    def input_columns(self) -> tuple[str, ...]:
        return self.preprocessor.spec.columns

    def warnings(self, params: Params) -> list[str]:
        warnings = []
        for column, vocabulary in zip(self.preprocessor.spec.categorical, self.preprocessor.vocabularies, strict=True):
            name, values = column.removeprefix(schema.FEATURE_PREFIX), [value for value in vocabulary if value]
            if name in params.data.categorical:
                continue
            if not values:
                warnings.append(
                    f"Column {name!r} is unused: it has text, and no value repeats. It is stored all the same. "
                    "To leave it out, make the workspace again with the column in data.ignore."
                )
            elif is_word(pa.array(values)).mean() < 0.1:
                warnings.append(f"Column {name!r} is read as categories, as a few of its values are not plain numbers.")
        return warnings

    def export(self, weights: Tensor, folder: Path) -> None:
        if isinstance(self.head, FineTuned):
            self.head.export(self.layout.unflatten(weights), folder)

    def refitted(self, params: Params, federation: Federation) -> Refit | None:
        # A backbone prepares its own images, and a linearised network is retrained if public records are erased.
        if self.tuning or self.pretrained:
            return None
        old = self.preprocessor
        if not old.spec.vector and _input_spec(params, federation) != old.spec:
            raise RetrainNeeded(
                "Without these records a column is read as numbers and not as categories, or the other way round. "
                "Weights cannot be carried over to that, so only retraining can serve this erasure."
            )
        statistics = _statistics(federation, old.spec, self.settings)
        if old.close_to(new := old.refitted(statistics, self.settings)):
            return None
        rescaling = Rescaling.between(old, new, statistics.present)
        return Refit(
            type(self)(self.settings, new, self.backbone_digest),
            lambda weights: self.layout.flatten(self.head.rescaled(self.layout.unflatten(weights), rescaling)),
        )

    def without_erased_values(self, federation: Federation) -> Self:
        if self.tuning and self.tuning.classes:
            # The class list is the checkpoint's, and no record shaped it.
            return self
        preprocessor = self.preprocessor.with_only(_labels(federation, self.settings))
        return type(self)(self.settings, preprocessor, self.backbone_digest, self.pretrained, self.tuning)

    def _places(self, labels: pa.Array) -> Tensor:
        if self.tuning and self.tuning.classes:
            return torch.tensor(list(map(self.tuning.classes.place, labels.to_pylist())), dtype=torch.int64)
        return torch.from_numpy(positions(labels, self.preprocessor.classes))

    def _live(self, outputs: Tensor) -> Tensor:
        """An erased class keeps its place in the weights, but is never predicted."""
        return outputs.masked_fill(torch.tensor([name is None for name in self.preprocessor.classes]), -torch.inf)

    def _features(self, rows: pa.Table, cache: FeatureCache, *, strict: bool = False) -> Tensor:
        spec = self.preprocessor.spec
        if missing := [
            name.removeprefix(schema.FEATURE_PREFIX) for name in spec.columns if name not in rows.schema.names
        ]:
            raise InputError(f"The input lacks columns that the model reads: {', '.join(map(repr, missing))}.")
        if isinstance(self.head, FineTuned):
            return self.head.features(rows, cache)
        if spec.backbone:
            require_weights(spec.backbone, spec.load_backbone().weights_digest, self.backbone_digest)
        inputs = spec.read(rows, cache, len(self.preprocessor.means), strict=strict)
        features = torch.from_numpy(self.preprocessor.features(inputs))
        if self.settings.clip_norm is not None:
            features *= (self.settings.clip_norm * _CLIP_MARGIN / features.norm(dim=1, keepdim=True)).clamp(max=1)
        return features.to(self.head.dtype)


def public_text_columns(federation: Federation) -> tuple[str, ...]:
    _require_public_records(federation)
    return infer_schema(federation.server, Part.PUBLIC)


def public_statistics(federation: Federation, spec: InputSpec) -> FeatureStatistics:
    return collect_statistics(federation.server, spec, Part.PUBLIC)


def _input_spec(params: Params, federation: Federation) -> InputSpec:
    on_public = params.model.fit_on == "public"
    text_columns = [public_text_columns(federation)] if on_public else federation.run(infer_schema).values()
    return InputSpec.of(params, federation.server.columns, text_columns)


def _require_public_records(federation: Federation) -> None:
    if not federation.server.count(Part.PUBLIC):
        raise InputError("model.fit_on is public, but the server has no public records. Use model.fit_on=clients.")


def _labels(federation: Federation, settings: ModelParams) -> frozenset[str]:
    if settings.fit_on == "clients":
        return held_labels(federation).names
    _require_public_records(federation)
    return held_labels(federation, Part.PUBLIC, clients=False).names


def _statistics(federation: Federation, spec: InputSpec, settings: ModelParams) -> FeatureStatistics:
    if settings.fit_on == "public":
        return public_statistics(federation, spec)
    return FeatureStatistics.merged(list(federation.run(collect_statistics, spec=spec).values()))
