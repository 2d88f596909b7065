"""One loader per library. Each gives frozen, fully pretrained weights or fails."""

import hashlib
import json
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from inspect import signature
from typing import Any

import torch
from PIL import Image

from ....domain.errors import InputError, suggest
from .sources import CONFIG_FILES, Source, loading, read_config


@dataclass
class Pretrained:
    model: Any
    preprocess: Callable[[Image.Image], torch.Tensor]
    encode_image: Callable[[torch.Tensor], torch.Tensor]
    settings: dict[str, Any]
    """What shapes the features besides the weights."""

    @cached_property
    def weights_digest(self) -> str:
        return digest_of_weights(self.model)

    @property
    def digest(self) -> str:
        described = json.dumps([self.weights_digest, self.settings], sort_keys=True, default=str)
        return hashlib.sha256(described.encode()).hexdigest()


def digest_of_weights(model: torch.nn.Module) -> str:
    """Follows the content, so a moved folder keeps it and an edited one does not."""
    digest = hashlib.sha256()
    for name, tensor in sorted(model.state_dict().items()):
        digest.update(f"{name}{tuple(tensor.shape)}".encode())
        digest.update(tensor.cpu().contiguous().view(-1).view(torch.uint8).numpy().data)
    return digest.hexdigest()


def load_pretrained(source: Source, image_size: int | None = None, *, as_classifier: bool = False) -> Pretrained:
    """`as_classifier` keeps the checkpoint's own classifier, and `encode_image` then gives its logits."""
    load = {"timm": _load_timm, "open_clip": _load_open_clip, "transformers": _load_transformers}[source.library]
    # Building a model draws initial weights; the caller's random stream must not notice.
    with loading(source.name), torch.random.fork_rng(devices=[]):
        pretrained = load(source, image_size, as_classifier)
    pretrained.model.eval().requires_grad_(False)
    return pretrained


def _load_timm(source: Source, image_size: int | None, as_classifier: bool) -> Pretrained:
    import timm
    import timm.data

    # Asking for no classifier would make timm load loosely, and leave missing layers random.
    model: Any = timm.create_model(source.uri, pretrained=True)
    preprocessing = timm.data.resolve_model_data_config(model)
    if image_size:
        preprocessing["input_size"] = (3, image_size, image_size)
        if hasattr(model, "set_input_size"):
            model.set_input_size(img_size=(image_size, image_size))
    transform: Any = timm.data.create_transform(**preprocessing)
    return Pretrained(
        model,
        transform,
        lambda pixels: model.forward_head(model.forward_features(pixels), pre_logits=not as_classifier),
        {"config": read_config(source.location, CONFIG_FILES["timm"], source.revision), "preprocessing": preprocessing},
    )


def _load_open_clip(source: Source, image_size: int | None, as_classifier: bool) -> Pretrained:
    if as_classifier:
        raise InputError(
            f"The backbone {source.name!r} is an open_clip model, which has no classifier of its own. "
            "Use model.head=softmax to train one, or the task retrieve to use it as it is."
        )
    import open_clip

    quick_gelu = _trained_with_quick_gelu(source)
    loaded: Any = open_clip.create_model_from_pretrained(
        source.uri, source.tag, force_quick_gelu=quick_gelu, force_image_size=image_size
    )
    model, transform = loaded
    config = {**(open_clip.get_model_config(source.uri) or {}), "quick_gelu": quick_gelu}
    return Pretrained(
        model, transform, model.encode_image, {"config": config, "preprocessing": model.visual.preprocess_cfg}
    )


def _trained_with_quick_gelu(source: Source) -> bool:
    """open_clip runs weights under the wrong activation with at most a warning, and they then score worse."""
    import open_clip

    if source.tag:
        if source.location not in open_clip.list_models():
            raise InputError(
                f"The backbone {source.name!r} names no open_clip architecture and no folder. "
                + suggest(source.location, {name for name, _ in open_clip.list_pretrained()})
            )
        release = open_clip.get_pretrained_cfg(source.location, source.tag)
        if not release:
            raise InputError(
                f"The backbone {source.name!r} has an unknown tag. "
                f"{suggest(source.tag, open_clip.list_pretrained_tags_by_model(source.location))} "
                "A checkpoint file does not say whether it needs QuickGELU: "
                "put it in a folder with its open_clip_config.json, and name the folder."
            )
        return release.get("quick_gelu", False)

    stated = (open_clip.get_model_config(source.uri) or {}).get("quick_gelu")
    releases = (open_clip.get_pretrained_cfg(*release) for release in open_clip.list_pretrained())
    for release in releases:
        if release.get("quick_gelu") and release.get("hf_hub", "").startswith(source.location + "/"):
            return True
    # Many releases carry a transformers config for the same weights.
    twin = (
        (read_config(source.location, "config.json", source.revision) or {}).get("vision_config", {}).get("hidden_act")
    )
    if twin and stated is not None and stated != (twin == "quick_gelu"):
        raise InputError(
            f"The backbone {source.name!r} disagrees with itself about QuickGELU: open_clip_config.json has "
            f"quick_gelu={stated} and config.json has hidden_act={twin!r}. Correct the one that is wrong."
        )
    return bool(stated) or twin == "quick_gelu"


def _load_transformers(source: Source, image_size: int | None, as_classifier: bool) -> Pretrained:
    from transformers import AutoImageProcessor, AutoModel, AutoModelForImageClassification

    model, report = (AutoModelForImageClassification if as_classifier else AutoModel).from_pretrained(
        source.location,
        revision=source.revision or "main",
        dtype=torch.float32,
        output_loading_info=True,
        trust_remote_code=False,
    )
    missing = sorted(report["missing_keys"])
    if as_classifier and any(key.startswith("classifier.") for key in missing):
        raise InputError(
            f"The backbone {source.name!r} has no classifier of its own. Use model.head=softmax to train one."
        )
    # A classifier's checkpoint (ViT, DeiT) has no pooling layer: it reads the class token.
    if absent := [key for key in missing if not key.startswith("pooler.dense.")]:
        raise InputError(
            f"The backbone {source.name!r} has no weights for {len(absent)} tensors, such as {absent[0]}, "
            "so they would be random. Save or download the whole model again."
        )
    processor: Any = AutoImageProcessor.from_pretrained(
        source.location, revision=source.revision or "main", trust_remote_code=False
    )

    def preprocess(image: Image.Image) -> torch.Tensor:
        return processor(images=image, return_tensors="pt")["pixel_values"][0]

    forward = getattr(model, "get_image_features", model.forward)
    if image_size:
        scale = image_size / preprocess(Image.new("RGB", (8, 8))).shape[-1]
        for field in ("size", "crop_size"):
            if sides := getattr(processor, field, None):
                scaled = {side: round(length * scale) for side, length in dict(sides).items() if length}
                setattr(processor, field, type(sides)(**scaled))
        if "interpolate_pos_encoding" in signature(forward).parameters:
            forward = partial(forward, interpolate_pos_encoding=True)

    def encode_image(pixels: torch.Tensor) -> torch.Tensor:
        output = forward(pixel_values=pixels)
        if as_classifier:
            return output.logits
        return output.last_hidden_state[:, 0] if missing else output.pooler_output.flatten(1)

    if missing:
        model.pooler = None
    config = read_config(source.location, CONFIG_FILES["transformers"], source.revision)
    return Pretrained(model, preprocess, encode_image, {"config": config, "preprocessing": processor.to_dict()})
