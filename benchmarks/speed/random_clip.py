"""A CLIP with random weights, and pairs to feed it. Nothing is downloaded."""

import io
from pathlib import Path

import numpy as np
import pyarrow as pa
import torch
from PIL import Image
from tokenizers import Tokenizer, models, pre_tokenizers, processors
from transformers import CLIPConfig, CLIPImageProcessorPil, CLIPModel, PreTrainedTokenizerFast

_WORDS = ["a", "dog", "cat", *(f"w{number}" for number in range(1000))]
_TINY = {"hidden_size": 64, "intermediate_size": 128, "num_hidden_layers": 2, "num_attention_heads": 2}


def save_clip(folder: Path, *, tiny: bool) -> int:
    """transformers' default is ViT-B/32. Returns the number of parameters."""
    config = CLIPConfig(text_config=_TINY, vision_config=_TINY) if tiny else CLIPConfig()
    torch.manual_seed(0)
    model = CLIPModel(config)
    model.save_pretrained(folder)
    CLIPImageProcessorPil().save_pretrained(folder)
    end = model.config.text_config.eos_token_id  # pyright: ignore[reportAttributeAccessIssue, reportOptionalMemberAccess]
    vocabulary = {word: place for place, word in enumerate(["<pad>", "<unk>", *_WORDS])} | {"</s>": end}
    tokenizer = Tokenizer(models.WordLevel(vocabulary, "<unk>"))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    tokenizer.post_processor = processors.TemplateProcessing(single="$A </s>", special_tokens=[("</s>", end)])
    PreTrainedTokenizerFast(tokenizer_object=tokenizer, pad_token="<pad>", unk_token="<unk>").save_pretrained(folder)
    return model.num_parameters()


def random_pairs(count: int, clients: int) -> pa.Table:
    random, images = np.random.default_rng(0), []
    for blob in random.integers(0, 256, (count, 7, 7, 3), dtype=np.uint8):
        file = io.BytesIO()
        Image.fromarray(blob).resize((224, 224)).save(file, "JPEG")
        images.append(file.getvalue())
    ids, captions = list(map(str, range(count))), [[" ".join(random.choice(_WORDS, 12))] for _ in images]
    placement = {"client": [f"client-{row % clients}" for row in range(count)], "split": ["train"] * count}
    return pa.table({"id": ids, "subject": ids, "image": images, "captions": captions, **placement})
