"""A model's image and text towers, described alike for timm, open_clip and transformers."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from PIL import Image
from torch import Tensor, nn

from ....domain.errors import InputError
from ....domain.keyed import digest_of
from .images import decode_image
from .pretrained import Pretrained
from .sources import Source, loading

PickToken = Callable[[Tensor, Tensor], Tensor]
"""(hidden states, the tower's inputs) to each item's one token that the pooling reads."""

_BLOCK_PATH = re.compile(r"(.*\.)?(resblocks|blocks?|layers?|layer\d)\.\d+")
_RESNET_SUBLAYER = re.compile(r"\.layers\.\d+\.layer\.\d+$")
_SAMPLE_CAPTIONS = ("A dog's  Café, on the grass.", "snow")


@dataclass(frozen=True)
class Tower:
    prepare: Callable[[Any], Tensor]
    """An image's bytes to pixels, or a caption to tokens."""
    encode: Callable[[Tensor], Tensor]
    sample: Tensor
    """A batch of two different prepared inputs."""
    blocks: tuple[str, ...]
    """The paths of its residual blocks, first to last."""
    pick_token: PickToken | None
    """None where the pooling reads several tokens."""
    digest: str
    """A hash of everything that shapes its output."""


def towers_of(source: Source, pretrained: Pretrained) -> dict[str, Tower]:
    model = pretrained.model
    with loading(source.name):
        if source.library == "open_clip":
            tokenize, vocabulary = _open_clip_tokenizer(source)
            encode_text = model.encode_text
            text_root, pick_text = "text" if hasattr(model, "text") else "transformer", _open_clip_text_pooling(model)
        elif source.library == "transformers" and model.config.model_type in ("clip", "siglip"):
            tokenize, vocabulary = _transformers_tokenizer(source, model)
            encode_text = lambda tokens: model.get_text_features(input_ids=tokens).pooler_output  # noqa: E731
            text_root, pick_text = "text_model", _transformers_text_pooling(model)
        else:
            raise InputError(
                f"The backbone {source.name!r} has no text tower that `retrieve` can use. "
                "Choose an open_clip model, or a CLIP or SigLIP from transformers."
            )
        # Without its files, transformers makes up a tokenizer for which every word is unknown.
        if torch.equal(tokenize("a dog"), tokenize("a cat")):
            raise InputError(f"The backbone {source.name!r} has no vocabulary. Save its tokenizer beside its weights.")
        tokens = torch.stack([tokenize(caption) for caption in _SAMPLE_CAPTIONS])

    return {
        "image": image_tower_of(source, pretrained),
        "text": Tower(
            tokenize,
            encode_text,
            tokens,
            _blocks(model, text_root),
            pick_text,
            digest_of([pretrained.digest, vocabulary, tokens[0].tolist()]),
        ),
    }


def image_tower_of(source: Source, pretrained: Pretrained) -> Tower:
    """The image tower of a CLIP-style model, or the whole of a model that reads only images."""
    model = pretrained.model
    with loading(source.name):
        gradients = (Image.radial_gradient("L"), Image.linear_gradient("L"))
        pixels = torch.stack([pretrained.preprocess(image.convert("RGB")) for image in gradients])
    if source.library == "transformers":
        root = "vision_model" if hasattr(model, "vision_model") else ""
        reads_first_token = type(model).__name__ in ("CLIPModel", "ViTModel", "ViTForImageClassification")
    else:
        root = "visual" if source.library == "open_clip" else ""
        reads_first_token = _pools_first_token(model.get_submodule(root))
    return Tower(
        lambda data: pretrained.preprocess(decode_image(data)),
        pretrained.encode_image,
        pixels,
        _blocks(model, root),
        _first_token if reads_first_token else None,
        pretrained.digest,
    )


def _blocks(model: nn.Module, root: str) -> tuple[str, ...]:
    paths = [path for path, _ in model.get_submodule(root).named_modules(prefix=root) if _BLOCK_PATH.fullmatch(path)]
    paths = [path for path in paths if not _RESNET_SUBLAYER.search(path)]
    # A stage of a hierarchical model is named like the blocks inside it.
    return tuple(path for path in paths if not any(other.startswith(path + ".") for other in paths))


def _first_token(hidden: Tensor, _: Tensor) -> Tensor:
    return hidden[:, 0]


def _open_clip_tokenizer(source: Source) -> tuple[Callable[[str], Tensor], dict[str, int]]:
    import open_clip

    tokenizer: Any = open_clip.get_tokenizer(source.uri)
    vocabulary = tokenizer.tokenizer.get_vocab() if hasattr(tokenizer, "tokenizer") else {}
    return lambda caption: tokenizer([caption])[0], vocabulary


def _pools_first_token(visual: nn.Module) -> bool:
    """Whether a timm or an open_clip image model reads only its first token. A distilled ViT reads two tokens."""
    image = getattr(visual, "trunk", visual)
    pool = getattr(image, "pool_type", None) or getattr(image, "global_pool", None)
    return pool in ("tok", "token") and getattr(image, "attn_pool", None) is None and not hasattr(image, "dist_token")


def _open_clip_text_pooling(model: Any) -> PickToken | None:
    from open_clip.transformer import TextTransformer, text_global_pool

    if not hasattr(model, "text"):
        pool, end = model.text_pool_type, getattr(model, "text_eos_id", None)
    elif isinstance(model.text, TextTransformer) and model.text.cls_emb is None:
        pool, end = model.text.pool_type, getattr(model.text, "eos_id", None)
    else:
        return None
    if pool not in ("first", "last", "argmax", "eos"):
        return None
    return lambda hidden, tokens: text_global_pool(hidden, tokens, pool, eos_token_id=end)


def _transformers_tokenizer(source: Source, model: Any) -> tuple[Callable[[str], Tensor], dict[str, int]]:
    from transformers import AutoTokenizer

    tokenizer: Any = AutoTokenizer.from_pretrained(
        source.location, revision=source.revision or "main", padding_side="right", trust_remote_code=False
    )
    length = model.config.text_config.max_position_embeddings

    # No attention mask: SigLIP was trained on unmasked padding, and CLIP pools before its padding starts.
    def tokenize(caption: str) -> Tensor:
        return torch.tensor(tokenizer(caption, padding="max_length", truncation=True, max_length=length)["input_ids"])

    return tokenize, tokenizer.get_vocab()


def _transformers_text_pooling(model: Any) -> PickToken:
    if model.config.model_type == "siglip":
        return lambda hidden, _: hidden[:, -1]
    end = model.config.text_config.eos_token_id

    def end_token(hidden: Tensor, tokens: Tensor) -> Tensor:
        # OpenAI's configs wrongly give 2; transformers then takes the highest id, as the original did.
        positions = (tokens if end == 2 else (tokens == end).int()).argmax(1)
        return hidden[torch.arange(len(hidden)), positions]

    return end_token
