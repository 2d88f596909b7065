"""A frozen sentence encoder: the mean of a transformers model's token states, at unit length."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from .sources import loading, locate

MAX_TOKENS = 256


@dataclass(frozen=True)
class SentenceEncoder:
    name: str
    """A folder, or a hub name with the commit that it stood for."""
    weights_digest: str
    model: Any
    tokenizer: Any

    @property
    def width(self) -> int:
        return self.model.config.hidden_size

    @torch.no_grad()
    def embed(self, texts: Sequence[str]) -> list[Tensor]:
        """One text at a time, since padding would let its neighbours change its last digits."""
        longest = min(MAX_TOKENS, self.model.config.max_position_embeddings)
        tokens = (self.tokenizer(text, truncation=True, max_length=longest, return_tensors="pt") for text in texts)
        return [torch.nn.functional.normalize(self.model(**one)[0][0].mean(dim=0), dim=0) for one in tokens]


@cache
def load_sentence_encoder(name: str) -> SentenceEncoder:
    from huggingface_hub import hf_hub_download
    from transformers import AutoModel, AutoTokenizer

    source = locate(name)
    with loading(name):
        pinned, options = source.location, dict[str, Any](trust_remote_code=False)
        if not Path(source.location).is_dir():
            # The hub's cache keeps each commit's files in a folder of that name.
            options["revision"] = Path(hf_hub_download(pinned, "config.json", revision=source.revision)).parent.name
            pinned += f"@{options['revision']}"
        model: Any = AutoModel.from_pretrained(source.location, dtype=torch.float32, **options).eval()
        tokenizer = AutoTokenizer.from_pretrained(source.location, **options)
    digest = hashlib.sha256()
    # A checkpoint may lack the pooling layer, which is then random and is not used.
    for tensor in (tensor for key, tensor in model.state_dict().items() if not key.startswith("pooler.")):
        digest.update(tensor.contiguous().numpy().tobytes())
    return SentenceEncoder(pinned, digest.hexdigest(), model, tokenizer)
