"""A head on fitted features: what classifying and regressing have in common."""

from abc import abstractmethod
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import pyarrow as pa
import torch
from torch import Tensor

from ....domain import schema
from ....domain.errors import InputError, RetrainNeeded
from ....domain.keyed import digest_of, keyed_int
from ....domain.params import Params
from ....domain.params.model import ModelParams
from ....domain.records import JsonRecord
from ...core.feature_cache import FeatureCache
from ...core.layout import Layout
from ...core.task import LearningTask, Records, Refit
from ...federation.federation import Federation
from ...federation.scope import Part
from ..backbones.sources import require_weights
from .factory import Blueprint, Factory
from .feature_statistics import FeatureStatistics, collect_statistics
from .finetune import FineTuned, Tuning
from .heads import Head, make_head
from .inputs import MAX_FEATURES, InputSpec, infer_schema, is_word
from .kernel_head import Kernel, KernelHead
from .linearised import Linearised, Pretrained
from .preprocessor import Preprocessor
from .rescaling import Rescaling
from .user_code import UserCode, loss_of

# Certificates rely on the clipped norm, so rounding to single precision must not carry it over the limit.
CLIP_MARGIN = 1 - 1e-6
# The digest covers the stored form, so a key that the first release lacked is left out while it has this value.
_UNUSED = {
    "model": dict.fromkeys(("factory", "checkpoint", "loss", "class_weight"))
    | {"random_features": ModelParams().random_features, "known_subjects": False, "min_category_subjects": 1},
    "preprocessor": {"class_weights": [], "target_mean": 0.0, "target_scale": 1.0},
    "spec": {"texts": [], "text_encoder": None, "text_digest": None, "has_targets": False, "is_raw": False}
    | {"min_subjects": 1},
}
_UNTUNED = (
    "The public split has under 20 records, so the kernel has its usual settings and its scores are not calibrated. "
    "Raise data.splits.public, or give a coordinator public data."
)


@dataclass(frozen=True)
class _Stored(JsonRecord):
    model: ModelParams
    preprocessor: Preprocessor
    backbone_digest: str | None
    pretrained: Pretrained | None = None
    tuning: Tuning | None = None
    blueprint: Blueprint | None = None
    loss: UserCode | None = None
    kernel: Kernel | None = None


class Supervised(LearningTask[Federation]):
    """Records hold `features` and `label`."""

    label_column = schema.LABEL

    def __init__(
        self,
        settings: ModelParams,
        preprocessor: Preprocessor,
        backbone_digest: str | None = None,
        pretrained: Pretrained | None = None,
        tuning: Tuning | None = None,
        blueprint: Blueprint | None = None,
        loss: UserCode | None = None,
        kernel: Kernel | None = None,
    ) -> None:
        self.settings, self.preprocessor, self.backbone_digest = settings, preprocessor, backbone_digest
        self.pretrained, self.tuning, self.blueprint, self.loss = pretrained, tuning, blueprint, loss
        self.kernel = kernel or (Kernel() if settings.head == "kernel" else None)
        self.head = self._head()
        self.layout = Layout(self.head.shapes)
        if pretrained is not None or settings.checkpoint:
            self.starts_pretrained = True  # pyright: ignore[reportAttributeAccessIssue]
        if blueprint and (fixed := {*blueprint.frozen, *blueprint.buffers}):
            self.fixed = self.layout.flatten(
                {name: torch.full(shape, name in fixed) for name, shape in blueprint.shapes.items()}
            )
            self.has_buffers = bool(blueprint.buffers)
        # A ridge would pull a backbone's own weights, or a module's buffers, towards zero.
        self.ridge = 0.0 if tuning or blueprint else (self.kernel or settings).ridge
        self.default_learning_rate = self.head.learning_rate
        spec = preprocessor.spec
        self.keeps_records = not settings.has_closed_form or spec.vector == schema.IMAGE or bool(spec.texts)
        self.embedding_kind = ("signed" if self.head.is_signed else "non-negative") if self.head.has_embedding else None

    @abstractmethod
    def own_losses(self, outputs: Tensor, labels: Tensor) -> Tensor:
        """Each record's loss where `model.loss` names none. The attacks always read this one."""

    @abstractmethod
    def training_losses(self, outputs: Tensor, labels: Tensor) -> Tensor: ...

    @classmethod
    def fit(cls, params: Params, federation: Federation) -> Self:
        return cls.fit_preprocessing(params, federation)

    @classmethod
    def fit_preprocessing(cls, params: Params, federation: Federation) -> Self:
        """All of `fit` but any pretraining."""
        spec = _input_spec(params, federation)
        return cls.of(
            params, spec, cls._with_all_classes(_statistics(federation, spec, params.model), params, federation)
        )

    @classmethod
    def _with_all_classes(
        cls, statistics: FeatureStatistics, params: Params, federation: Federation
    ) -> FeatureStatistics:
        return statistics

    @classmethod
    def of(cls, params: Params, spec: InputSpec, statistics: FeatureStatistics) -> Self:
        settings, preprocessor = params.model, Preprocessor.fit(spec, statistics, params.model)
        if statistics.records and not preprocessor.classes:
            raise InputError("No label is shared by model.min_category_subjects people at any client. Lower that.")
        if preprocessor.width > MAX_FEATURES:
            raise InputError(
                f"The columns make {preprocessor.width:,} features, and the limit is {MAX_FEATURES:,}. "
                "Lower model.max_categories, or leave columns out with data.ignore."
            )
        digest = spec.load_backbone().weights_digest if spec.backbone else None
        blueprint = Blueprint.of(settings, preprocessor) if settings.factory else None
        return cls(settings, preprocessor, digest, blueprint=blueprint, loss=named_loss(settings))

    @classmethod
    def from_json(cls, values: Mapping[str, Any]) -> Self:
        return cls(*vars(_Stored.from_json(values)).values())

    def to_json(self) -> dict[str, Any]:
        stored = self._stored.to_json()
        del stored["model"]["lora"], stored["model"]["speech"], stored["model"]["text_encoder"]
        for name, part in {**stored, "spec": stored["preprocessor"]["spec"]}.items():
            for key in [key for key, unused in _UNUSED.get(name, {}).items() if part[key] == unused]:
                del part[key]
        return {key: value for key, value in stored.items() if value is not None or key == "backbone_digest"}

    def with_preprocessor(self, preprocessor: Preprocessor) -> Self:
        return type(self)(*vars(replace(self._stored, preprocessor=preprocessor)).values())

    @cached_property
    def encoding_digest(self) -> str:  # pyright: ignore[reportIncompatibleMethodOverride]
        return digest_of([self.name, self.to_json() | {"kernel": None}])

    def with_kernel(self, kernel: Kernel) -> Self:
        return type(self)(*vars(replace(self._stored, kernel=kernel)).values())

    @property
    def sources(self) -> dict[str, str]:
        return {code.setting: code.digest for code in (self.blueprint and self.blueprint.code, self.loss) if code}

    def initial_weights(self, seed: int) -> Tensor:
        return self.layout.flatten(self.head.initial(seed))

    def outputs(self, weights: Tensor, features: Tensor) -> Tensor:
        # Certified training keeps its weights in double precision, whatever the head's own is.
        features = features.double() if weights.dtype == torch.float64 else features
        return self.head.outputs(self.layout.unflatten(weights), features)

    def losses(self, weights: Tensor, batch: Records, seed: int = 0) -> Tensor:
        return self.training_losses(self.outputs(weights, batch["features"]), batch["label"])

    def objective(self, weights: Tensor, batch: Records, seed: int = 0) -> Tensor:
        if not self.blueprint:
            return super().objective(weights, batch, seed)
        outputs = self.head.training_outputs(self.layout.unflatten(weights), batch["features"], _seed_of(batch, seed))
        return self.training_losses(outputs, batch["label"]).mean()

    def measured_buffers(self, weights: Tensor, batches: Iterable[tuple[Records, int]]) -> Tensor:
        assert isinstance(self.head, Factory)
        seeded = ((batch["features"], _seed_of(batch, seed)) for batch, seed in batches)
        return self.layout.flatten(self.head.measured(self.layout.unflatten(weights), seeded))

    def embedded(self, weights: Tensor, batch: Records) -> tuple[Tensor, Tensor]:
        return self.head.embedded(self.layout.unflatten(weights), batch["features"])

    @property
    def input_columns(self) -> tuple[str, ...]:
        return self.preprocessor.spec.columns

    def warnings(self, params: Params) -> list[str]:
        warnings = [_UNTUNED] if self.kernel and not self.kernel.is_calibrated else []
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

    def export_for_serving(self, weights: Tensor, folder: Path) -> None:
        if isinstance(self.head, Factory):
            self.head.export(self.layout.unflatten(weights), self.preprocessor.width, folder)
        elif isinstance(self.head, KernelHead):
            self.head.export(folder)

    def refitted(self, params: Params, federation: Federation) -> Refit | None:
        # A backbone prepares its own images, and a linearised network is retrained if public records are erased.
        # A checkpoint's inputs are not scaled at all.
        if self.tuning or self.pretrained or (self.settings.checkpoint and not self.settings.class_weight):
            return None
        old = self.preprocessor
        if not old.spec.vector and _input_spec(params, federation).categorical != old.spec.categorical:
            raise RetrainNeeded(
                "Without these records a column is read as numbers and not as categories, or the other way round. "
                "Weights cannot be carried over to that, so only retraining can serve this erasure."
            )
        statistics = _statistics(federation, old.spec, self.settings)
        if old.close_to(new := old.refitted(statistics, self.settings)):
            return None
        rescaling = Rescaling.between(old, new, statistics.present)
        return Refit(
            self.with_preprocessor(new),
            lambda weights: self.layout.flatten(self._carried(self.layout.unflatten(weights), rescaling, new)),
        )

    def _carried(self, tensors: Mapping[str, Tensor], rescaling: Rescaling, new: Preprocessor) -> dict[str, Tensor]:
        return self.head.rescaled(tensors, rescaling)

    @property
    def _stored(self) -> _Stored:
        parts = self.pretrained, self.tuning, self.blueprint, self.loss, self.kernel
        return _Stored(self.settings, self.preprocessor, self.backbone_digest, *parts)

    def _head(self) -> Head:
        classes = len(self.preprocessor.classes)
        if self.blueprint:
            return Factory(self.blueprint, self.preprocessor.unit)
        if self.kernel:
            return KernelHead(self.kernel, self.preprocessor)
        head = (
            FineTuned(self.tuning, classes)
            if self.tuning
            else make_head(self.settings, self.preprocessor.width, classes)
        )
        return head if self.pretrained is None else Linearised(head, self.pretrained)

    def _user_losses(self, outputs: Tensor, labels: Tensor) -> Tensor:
        assert self.loss is not None
        return loss_of(self.loss)(outputs, labels) if len(outputs) else outputs.new_zeros(0)

    def _features(self, rows: pa.Table, cache: FeatureCache, *, strict: bool = False) -> Tensor:
        spec = self.preprocessor.spec
        if missing := [schema.source_name(name) for name in spec.columns if name not in rows.schema.names]:
            raise InputError(f"The input lacks columns that the model reads: {', '.join(map(repr, missing))}.")
        if isinstance(self.head, FineTuned):
            return self.head.features(rows, cache)
        if spec.backbone:
            require_weights(spec.backbone, spec.load_backbone().weights_digest, self.backbone_digest)
        inputs = spec.read(rows, cache, len(self.preprocessor.means), strict=strict)
        features = torch.from_numpy(self.preprocessor.features(inputs))
        if self.settings.clip_norm is not None:
            features *= (self.settings.clip_norm * CLIP_MARGIN / features.norm(dim=1, keepdim=True)).clamp(max=1)
        return features.to(self.head.dtype)


def public_text_columns(federation: Federation) -> tuple[str, ...]:
    require_public_records(federation)
    return infer_schema(federation.server, Part.PUBLIC)


def public_statistics(federation: Federation, spec: InputSpec) -> FeatureStatistics:
    return collect_statistics(federation.server, spec, Part.PUBLIC)


def _input_spec(params: Params, federation: Federation) -> InputSpec:
    on_public = params.model.fit_on == "public"
    text_columns = [public_text_columns(federation)] if on_public else federation.run(infer_schema).values()
    return InputSpec.of(params, federation.server.columns, text_columns)


def require_public_records(federation: Federation) -> None:
    if not federation.server.count(Part.PUBLIC):
        raise InputError("model.fit_on is public, but the server has no public records. Use model.fit_on=clients.")


def _statistics(federation: Federation, spec: InputSpec, settings: ModelParams) -> FeatureStatistics:
    if settings.fit_on == "public":
        return public_statistics(federation, spec)
    return FeatureStatistics.merged(list(federation.run(collect_statistics, spec=spec).values()))


def named_loss(settings: ModelParams) -> UserCode | None:
    return UserCode.named("model.loss", settings.loss) if settings.loss else None


def _seed_of(batch: Records, seed: int) -> int:
    """An epoch's steps share a seed, so dropout is keyed by the batch's first record too."""
    return keyed_int(seed, "dropout", int(batch.streams[0]))
