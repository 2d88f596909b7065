"""Word error rate, after the differences that are not errors of hearing have been normalised away."""

import unicodedata
from collections.abc import Callable, Mapping, Sequence

import jiwer
import torch
from torch import Tensor

Normaliser = Callable[[str], str]

WORD_ACCURACY = "word_accuracy"
_WRITTEN_WITHOUT_SPACES = {"bo", "ja", "km", "lo", "my", "th", "yue", "zh"}


def normaliser_for(language: str, spellings: Mapping[str, str]) -> Normaliser:
    """English gets Whisper's own, which also spells numbers, titles and contractions one way."""
    if language == "en":
        from transformers.models.whisper.english_normalizer import EnglishTextNormalizer

        return EnglishTextNormalizer(spellings)
    if language in _WRITTEN_WITHOUT_SPACES:
        return lambda text: " ".join(_without_signs(text))
    return _without_signs


def word_metrics(references: Sequence[str], transcripts: Sequence[str], normalise: Normaliser) -> dict[str, Tensor]:
    """Each clip's metrics. The mean of `word_errors` over that of `words` is the usual WER: pooled, not clipped.

    Inserted words alone can take the accuracy to 0, so `words_recovered` says how many of the true ones still came out.
    """
    counts = []
    for pair in zip(references, transcripts, strict=True):
        said, written = (" ".join(normalise(text).split()) for text in pair)
        aligned = jiwer.process_words(said, written)
        missed = aligned.substitutions + aligned.deletions
        counts.append((aligned.hits, aligned.hits + missed, missed + aligned.insertions))
    hits, words, errors = torch.tensor(counts, dtype=torch.float64).reshape(-1, 3).unbind(dim=1)
    return {
        WORD_ACCURACY: (1 - errors / words.clamp(min=1)).clamp(min=0),
        "words_recovered": torch.where(words > 0, hits / words, 1),
        "word_errors": errors,
        "words": words,
    }


def _without_signs(text: str) -> str:
    """Whisper's basic normaliser drops combining marks too, and with them the vowels of many scripts."""
    folded = unicodedata.normalize("NFKC", text).casefold()
    return "".join(" " if unicodedata.category(letter)[0] in "PS" else letter for letter in folded)
