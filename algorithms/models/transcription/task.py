"""The `transcribe` task: speech to text, by LoRA on the decoder of a frozen Whisper."""

from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from math import ceil, prod
from pathlib import Path
from typing import Any, Self

import pyarrow as pa
import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from ....domain import schema
from ....domain.errors import InputError
from ....domain.params import Params
from ....domain.params.speech import SpeechParams
from ....domain.progress import progress
from ....domain.records import JsonRecord
from ...core.devices import compute_device
from ...core.feature_cache import FeatureCache
from ...core.layout import Layout, Shapes
from ...core.standing import standing
from ...core.task import Assessment, LearningTask, Records
from ...federation.federation import Federation
from ..adapters.lora import ADAPTER_FOLDER, A, save_adapter, seeded_a
from ..backbones.sources import locate, require_weights
from .audio import seconds_of
from .columns import naming_the_bad_clip, read_clips, read_targets
from .decoder import forced_logits, greedy
from .whisper import AdaptedWhisper, load_whisper
from .word_error_rate import WORD_ACCURACY, word_metrics

_CLIPS_AT_ONCE = 24
_CONSTANT_TEXTS = 8
_A_SQUARED_NORM = 32
"""The same at every rank and width, so that one learning rate suits them all."""


@dataclass(frozen=True)
class _Stored(JsonRecord):
    backbone: str
    weights_digest: str
    speech: SpeechParams
    seed: int
    shapes: Shapes


class Transcribe(LearningTask[Federation]):
    """Records hold `state` (the encoder's output), `seconds`, `tokens` (padded with the end) and their `length`."""

    name = "transcribe"
    utility_metric = WORD_ACCURACY
    starts_pretrained = True
    label_column = schema.TEXT

    def __init__(
        self, backbone: str, weights_digest: str, speech: SpeechParams, seed: int, shapes: Mapping[str, tuple[int, ...]]
    ) -> None:
        self.backbone, self.weights_digest = backbone, weights_digest
        self.speech, self.seed, self.shapes = speech, seed, shapes
        self.layout = Layout({name: shape for name, shape in shapes.items() if speech.train_a or not name.endswith(A)})
        self.ridge = 0.0
        self.default_learning_rate = 0.2

    @classmethod
    def fit(cls, params: Params, federation: Federation) -> Self:
        model = params.model
        if not model.backbone:
            raise InputError("transcribe needs a Whisper, and model.backbone is not set. Try openai/whisper-tiny.")
        name = locate(model.backbone).full_name
        loaded = load_whisper(name, model.speech, compute_device())
        return cls(name, loaded.weights_digest, model.speech, params.seed, loaded.shapes)

    @classmethod
    def from_json(cls, values: Mapping[str, Any]) -> Self:
        return cls(**vars(_Stored.from_json(values)))

    def to_json(self) -> dict[str, Any]:
        return _Stored(self.backbone, self.weights_digest, self.speech, self.seed, self.shapes).to_json()

    def initial_weights(self, seed: int) -> Tensor:
        """B is zero, so this is the pretrained model."""
        return self.layout.flatten(
            {name: torch.zeros(shape) for name, shape in self.shapes.items()} | self._seeded(seed)
        )

    def factors(self, weights: Tensor) -> dict[str, Tensor]:
        """Every A and B, trained or not."""
        return self._seeded(self.seed) | self.layout.unflatten(weights)

    def encode(self, rows: pa.Table, cache: FeatureCache) -> dict[str, Tensor]:
        whisper, clips = self._whisper(), read_clips(rows)
        targets = read_targets(rows, whisper.vocabulary)
        with naming_the_bad_clip(clips, whisper.max_seconds):
            return self._heard(clips, cache) | targets

    def losses(self, weights: Tensor, batch: Records, seed: int = 0) -> Tensor:
        """The mean cross-entropy of each clip's tokens, its end included."""
        logits, real = self._forced(weights, batch)
        return _clip_means(cross_entropy(logits, _targets(batch, real).to(logits.device), reduction="none"), real)

    def logits(self, weights: Tensor, batch: Records, seed: int = 0) -> tuple[Tensor, Tensor]:
        logits, real = self._forced(weights, batch)
        return torch.zeros(*real.shape, logits.shape[1]).index_put((real,), logits.cpu()), real

    def assess(self, weights: Tensor, records: Records, gallery: Records | None = None) -> Assessment:
        vocabulary = self._whisper().vocabulary
        references = [vocabulary.text(tokens) for tokens in records["tokens"].tolist()]
        metrics = word_metrics(references, self.transcripts(weights, records.tensors), vocabulary.normalise)
        return replace(self.assess_losses(weights, records), metrics=metrics)

    @torch.no_grad()
    def assess_losses(self, weights: Tensor, records: Records, gallery: Records | None = None) -> Assessment:
        found = torch.zeros(3, len(records))
        for index in _alike(records["length"]):
            batch = records.take(index)
            logits, real = self._forced(weights, batch)
            targets = _targets(batch, real).to(logits.device)
            each_token = cross_entropy(logits, targets, reduction="none"), *standing(logits, targets)
            found[:, index] = torch.stack([_clip_means(values, real) for values in each_token])
        losses, margins, ranks = found
        return Assessment(losses, {}, margins=margins, ranks=ranks)

    def constant_utility(self, records: Records) -> float:
        """The word accuracy of always writing one text: the best of the records' commonest."""
        vocabulary = self._whisper().vocabulary
        references = [vocabulary.text(tokens) for tokens in records["tokens"].tolist()]
        return max(
            word_metrics(references, [text] * len(references), vocabulary.normalise)[WORD_ACCURACY].mean().item()
            for text, _ in Counter(references).most_common(_CONSTANT_TEXTS)
        )

    def transcripts(self, weights: Tensor, heard: Mapping[str, Tensor]) -> list[str]:
        """The clips' texts by greedy search, from `state` and `seconds`."""
        vocabulary, texts = self._whisper().vocabulary, {}
        for index in _alike(heard["seconds"]):
            progress.debug("Transcribing clips: %d of %d", len(texts), len(heard["seconds"]))
            with self._adapted(weights) as model:
                written = greedy(model, vocabulary, heard["state"][index], vocabulary.caps(heard["seconds"][index]))
            texts.update(zip(index.tolist(), map(vocabulary.text, written), strict=True))
        return [texts[row] for row in range(len(texts))]

    def adapter_inputs(self, weights: Tensor, records: Records) -> Iterator[Tensor]:
        """Each clip's inputs to the adapters, as the decoder reads its text: (adapters, tokens, width)."""
        whisper, factors = self._whisper(), self.factors(weights)
        for state, tokens, length in zip(records["state"], records["tokens"], records["length"], strict=True):
            yield whisper.adapter_inputs(factors, state, tokens[:length])

    def predict(self, weights: Tensor, rows: pa.Table) -> dict[str, Any]:
        clips, texts = read_clips(rows), []
        with naming_the_bad_clip(clips, self._whisper().max_seconds):
            for start in range(0, len(clips), _CLIPS_AT_ONCE):
                texts += self.transcripts(weights, self._heard(clips[start : start + _CLIPS_AT_ONCE], FeatureCache()))
        return {"prediction": texts}

    @property
    def input_columns(self) -> tuple[str, ...]:
        return (schema.AUDIO,)

    def export(self, weights: Tensor, folder: Path) -> None:
        base_model = self.backbone.removeprefix("transformers:")
        save_adapter(self.factors(weights), self.speech.rank, base_model, folder / ADAPTER_FOLDER)

    def _adapted(self, weights: Tensor) -> AbstractContextManager[Any]:
        return self._whisper().adapted(self.factors(weights))

    def _heard(self, clips: list[bytes], cache: FeatureCache) -> dict[str, Tensor]:
        return {"state": self._whisper().states(clips, cache), "seconds": torch.tensor(list(map(seconds_of, clips)))}

    def _forced(self, weights: Tensor, batch: Records) -> tuple[Tensor, Tensor]:
        whisper, longest = self._whisper(), int(batch["length"].max())
        real = torch.arange(longest) < batch["length"][:, None]
        with self._adapted(weights) as model:
            return forced_logits(model, whisper.vocabulary, batch["state"], batch["tokens"][:, :longest], real), real

    def _seeded(self, seed: int) -> dict[str, Tensor]:
        shapes = {name: shape for name, shape in self.shapes.items() if name.endswith(A)}
        return {name: seeded_a(seed, name, shape, _A_SQUARED_NORM / prod(shape)) for name, shape in shapes.items()}

    def _whisper(self) -> AdaptedWhisper:
        loaded = load_whisper(self.backbone, self.speech, compute_device())
        require_weights(self.backbone, loaded.weights_digest, self.weights_digest)
        return loaded


def _targets(batch: Records, real: Tensor) -> Tensor:
    return batch["tokens"][:, : real.shape[1]][real]


def _clip_means(each_token: Tensor, real: Tensor) -> Tensor:
    return torch.zeros(real.shape).masked_scatter(real, each_token.cpu()).sum(dim=1) / real.sum(dim=1)


def _alike(sizes: Tensor) -> tuple[Tensor, ...]:
    """The rows in batches of similar size, so that little is padding."""
    return sizes.argsort(stable=True).tensor_split(ceil(len(sizes) / _CLIPS_AT_ONCE)) if len(sizes) else ()
