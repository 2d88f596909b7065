"""Between text and a Whisper's tokens: what it is prompted with, trained towards and allowed to say."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from ....domain.errors import InputError, suggest
from .word_error_rate import normaliser_for

# English is read aloud at about 4 tokens a second. Other scripts can take a token for each byte.
_ENGLISH_TOKENS_A_SECOND = 10
_SPARE_TOKENS = 16


class Vocabulary:
    def __init__(self, name: str, tokenizer: Any, model: Any, language: str) -> None:
        settings = model.generation_config
        self._tokenizer, self._is_english = tokenizer, language == "en"
        self.prompt = _prompt(name, tokenizer, settings, language)
        self.end: int = model.config.eos_token_id
        self.never: list[int] = list(settings.suppress_tokens or ())
        self.never_first: list[int] = list(settings.begin_suppress_tokens or ())
        self.most_tokens: int = model.config.max_target_positions - len(self.prompt)
        self.normalise = normaliser_for(language, tokenizer.english_spelling_normalizer or {})

    def tokens(self, text: str) -> list[int]:
        """The training target, with its end. Capitals throughout are a corpus's habit, which Whisper never writes."""
        spoken = " ".join((text.lower() if text.isupper() else text).split())
        written = f" {spoken}" if spoken else ""
        return [*self._tokenizer.encode(written, add_special_tokens=False, split_special_tokens=True), self.end]

    def text(self, tokens: Sequence[int]) -> str:
        """Prompts and timestamps have the numbers from `end` on."""
        spoken = [token for token in tokens if token < self.end]
        return self._tokenizer.decode(spoken, clean_up_tokenization_spaces=False).strip()

    def caps(self, seconds: Tensor) -> Tensor:
        """The most tokens to write for each clip. It ends a model that repeats itself, and no real speech."""
        if not self._is_english:
            return torch.full(seconds.shape, self.most_tokens)
        return (seconds * _ENGLISH_TOKENS_A_SECOND + _SPARE_TOKENS).clamp(max=self.most_tokens).long()


def _prompt(name: str, tokenizer: Any, settings: Any, language: str) -> list[int]:
    known = tokenizer.get_vocab()
    names = ["startoftranscript", "notimestamps"]
    if not getattr(settings, "is_multilingual", True):
        if language != "en":
            raise InputError(f"model.speech.language is {language!r}, and {name!r} knows only English. Use en.")
    else:
        codes = [token.strip("<|>") for token in getattr(settings, "lang_to_id", None) or ()]
        if (codes and language not in codes) or f"<|{language}|>" not in known:
            raise InputError(f"model.speech.language is {language!r}, which {name!r} lacks. {suggest(language, codes)}")
        names[1:1] = [language, "transcribe"]
    if absent := [token for token in names if f"<|{token}|>" not in known]:
        raise InputError(f"The backbone {name!r} has no token <|{absent[0]}|>. Save its tokenizer beside it.")
    return [known[f"<|{token}|>"] for token in names]
