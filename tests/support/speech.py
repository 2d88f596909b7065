"""A Whisper with random weights and a one-second window, and clips for it."""

import atexit
import io
import shutil
import tempfile
from functools import cache
from pathlib import Path

import numpy as np
import pyarrow as pa
import soundfile
import torch

WORDS = ("ad", "be", "cab", "fed")
# Named before it is built, so that params can be made at import.
_FOLDER = Path(tempfile.mkdtemp(prefix="tiny-whisper-"))
atexit.register(shutil.rmtree, _FOLDER, ignore_errors=True)
TRANSCRIBE = {"task": "transcribe", "model.backbone": str(_FOLDER), "model.speech.blocks": 1}
"""Call `tiny_whisper` or `spoken` before using it."""

_SPECIAL = ["endoftext", "startoftranscript", "en", "zh", "de", "translate", "transcribe", "notimestamps"]


@cache
def tiny_whisper():
    import transformers
    from tokenizers.pre_tokenizers import ByteLevel

    tokens = [*sorted(ByteLevel.alphabet()), *(f"<|{name}|>" for name in _SPECIAL)]
    number = {token: index for index, token in enumerate(tokens)}
    tokenizer = transformers.WhisperTokenizer(number, [], extra_special_tokens=tokens[-len(_SPECIAL) + 1 :])
    end = number["<|endoftext|>"]
    ids = {"decoder_start_token_id": end + 1, "bos_token_id": end, "eos_token_id": end, "pad_token_id": end}
    sizes = {"layers": 1, "attention_heads": 2, "ffn_dim": 32}
    config = transformers.WhisperConfig(
        vocab_size=len(tokens),
        num_mel_bins=16,
        d_model=16,
        max_source_positions=50,
        max_target_positions=20,
        init_std=0.3,
        begin_suppress_tokens=None,
        **{f"{side}_{name}": size for side in ("encoder", "decoder") for name, size in sizes.items()},
        **ids,
    )
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        model = transformers.WhisperForConditionalGeneration(config)
    sayable = {*"".join(WORDS), "Ġ", "<|endoftext|>"}
    model.generation_config = transformers.GenerationConfig(
        is_multilingual=True,
        lang_to_id={token: number[token] for token in ("<|en|>", "<|zh|>", "<|de|>")},
        task_to_id={task: number[f"<|{task}|>"] for task in ("translate", "transcribe")},
        no_timestamps_token_id=number["<|notimestamps|>"],
        suppress_tokens=[number[token] for token in tokens if token not in sayable],
        begin_suppress_tokens=[end],
        max_length=config.max_target_positions,
        **ids,
    )
    for part in (model, tokenizer, transformers.WhisperFeatureExtractor(feature_size=16, chunk_length=1)):
        part.save_pretrained(_FOLDER)
    return _FOLDER


def tone(hertz, seconds=0.3, rate=16_000):
    return 0.3 * np.sin(2 * np.pi * hertz * np.arange(round(seconds * rate)) / rate)


def clip_file(wave, rate=16_000, kind="WAV", subtype=None):
    file = io.BytesIO()
    soundfile.write(file, wave, rate, subtype, format=kind)
    return file.getvalue()


def spoken(count=80):
    """Shard columns: one or two words a clip, each word a tone, two clips a speaker, three labels, clients c0 to c3."""
    tiny_whisper()
    random = np.random.default_rng(0)
    said = [random.integers(len(WORDS), size=1 + row % 2) for row in range(count)]
    waves = [np.concatenate([tone(400 * 2**word + row // 2) for word in words]) for row, words in enumerate(said)]
    return pa.table(
        {
            "id": [f"r{row}" for row in range(count)],
            "subject": [f"s{row // 2}" for row in range(count)],
            "client": [f"c{row // 2 % 4}" for row in range(count)],
            "label": [("low", "mid", "high", "high")[words[0]] for words in said],
            "audio": pa.array([clip_file(wave) for wave in waves], pa.large_binary()),
            "text": [" ".join(WORDS[word] for word in words) for words in said],
        }
    )
