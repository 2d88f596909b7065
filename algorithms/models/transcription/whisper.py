"""A frozen Whisper with PEFT's LoRA layers in its decoder, run with factors that the caller holds."""

import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from functools import lru_cache, partial
from threading import Lock
from typing import Any

import torch
from torch import Tensor

from ....domain.errors import InputError
from ....domain.params.speech import SpeechParams
from ....domain.progress import progress
from ...core.feature_cache import FeatureCache
from ..adapters.lora import A, B, peft_settings
from ..adapters.split_tower import input_of, overriding
from ..backbones.pretrained import digest_of_weights
from ..backbones.runtime import Hardware
from ..backbones.sources import Source, loading, locate, read_config
from .audio import decode_clip
from .vocabulary import Vocabulary


class AdaptedWhisper:
    """A state is the frozen encoder's output for one clip: (frames, width)."""

    def __init__(self, name: str, speech: SpeechParams, device: str) -> None:
        from peft import LoraConfig, inject_adapter_in_model

        self._hardware = Hardware.named(device)
        # The factors are put into the shared model for as long as it runs.
        self._in_use = Lock()
        # Building a model draws initial weights; the caller's random stream must not notice.
        with loading(name), torch.random.fork_rng(devices=[]):
            self.model, self._extractor, tokenizer = _load(locate(name))
            self.weights_digest = digest_of_weights(self.model)
            self.vocabulary = Vocabulary(name, tokenizer, self.model, speech.language)
            paths = _adapted_layers(self.model, speech.blocks)
            inject_adapter_in_model(LoraConfig(**peft_settings(paths, speech.rank)), self.model)
        self.model.to(self._hardware.device).eval().requires_grad_(False)
        self._layers = {f"speech.{path}": self.model.get_submodule(path) for path in paths}
        self._factor_layers = {
            name + factor: layer.get_submodule(factor[1:].replace("weight", "default"))
            for name, layer in self._layers.items()
            for factor in (A, B)
        }
        settings = json.dumps(self._extractor.to_dict(), sort_keys=True, default=str)
        self._fingerprint = self._hardware.fingerprint("speech", self.weights_digest, settings)

    @property
    def shapes(self) -> dict[str, tuple[int, ...]]:
        return {name: tuple(layer.weight.shape) for name, layer in self._factor_layers.items()}

    @property
    def max_seconds(self) -> float:
        return self._extractor.chunk_length

    def states(self, clips: Sequence[bytes], cache: FeatureCache) -> Tensor:
        found = cache.features(self._fingerprint, clips, self._encoded)
        config = self.model.config
        return torch.stack(found) if found else torch.empty(0, config.max_source_positions, config.d_model)

    @contextmanager
    def adapted(self, factors: Mapping[str, Tensor], merged: Mapping[str, Tensor] | None = None) -> Iterator[Any]:
        """transformers' model, with these factors in it, on top of any that are `merged` into its own weights."""
        device = self._hardware.device
        weights = {self._factor_layers[name]: factor.to(device) for name, factor in factors.items()}
        with self._in_use:
            if merged:
                for name, layer in self._layers.items():
                    weights[layer.base_layer] = layer.weight + (merged[name + B] @ merged[name + A]).to(device)
            with overriding("weight", weights):
                yield self.model

    @torch.no_grad()
    def adapter_inputs(self, factors: Mapping[str, Tensor], state: Tensor, targets: Tensor) -> Tensor:
        """What each adapter is given for one clip. The decoder runs no further than its last adapter."""
        *earlier, last = self._layers.values()
        given, seen = torch.tensor([self.vocabulary.prompt + targets[:-1].tolist()]), []
        with self.adapted(factors) as model, ExitStack() as hooks:
            for layer in earlier:
                hooks.enter_context(layer.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0])))
            decoder = partial(model.model.decoder, encoder_hidden_states=state[None].to(model.device), use_cache=False)
            seen.append(input_of(last, decoder, given.to(model.device)))
        return torch.cat(seen).cpu()

    def _encoded(self, clips: Sequence[bytes]) -> Iterator[Tensor]:
        """One at a time: a clip fills a core by itself, and its state then depends on no other clip."""
        rate = self._extractor.sampling_rate
        for done, clip in enumerate(clips):
            progress.debug("Encoding clips: %d of %d", done, len(clips))
            heard = self._extractor(decode_clip(clip, rate, self.max_seconds), sampling_rate=rate, return_tensors="pt")
            with torch.no_grad(), self._hardware.autocast():
                state = self.model.model.encoder(heard.input_features.to(self._hardware.device)).last_hidden_state
            yield state[0].float().cpu()


@lru_cache(maxsize=2)
def load_whisper(name: str, speech: SpeechParams, device: str) -> AdaptedWhisper:
    return AdaptedWhisper(name, speech, device)


def _adapted_layers(model: Any, blocks: int) -> list[str]:
    """The voice enters the decoder through its cross-attention, and is plainest there in the first blocks."""
    if blocks > (most := model.config.decoder_layers):
        raise InputError(f"model.speech.blocks is {blocks}, and the backbone's decoder has {most}. Lower it.")
    return [f"model.decoder.layers.{block}.encoder_attn.out_proj" for block in range(blocks)]


def _load(source: Source) -> tuple[Any, Any, Any]:
    from transformers import WhisperFeatureExtractor, WhisperForConditionalGeneration, WhisperTokenizer

    config = read_config(source.location, "config.json", source.revision) if source.library == "transformers" else None
    if (config or {}).get("model_type") != "whisper":
        raise InputError(
            f"The backbone {source.name!r} is no Whisper in transformers' format, which transcribe needs. "
            "Set model.backbone to one, such as openai/whisper-tiny."
        )
    loaded: Any = WhisperForConditionalGeneration.from_pretrained(
        source.location, revision=source.revision or "main", dtype=torch.float32, output_loading_info=True
    )
    model, report = loaded
    if missing := sorted(report["missing_keys"]):
        raise InputError(
            f"The backbone {source.name!r} lacks {missing[0]} and {len(missing) - 1} more tensors. Save it again."
        )
    extractor = WhisperFeatureExtractor.from_pretrained(source.location, revision=source.revision or "main", dither=0.0)
    return model, extractor, WhisperTokenizer.from_pretrained(source.location, revision=source.revision or "main")
