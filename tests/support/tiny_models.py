"""Tiny models with seeded random weights, saved as their libraries publish them."""

import io
import json

import numpy as np
import torch
from PIL import Image
from safetensors.torch import load_file, save_file

WORDS = ["red", "green", "blue", "dog", "cat", "bird", "runs", "sits", "flies", "a", "the", "on", "grass", "snow"]
_BLOCKS = {"hidden_size": 32, "intermediate_size": 48, "num_hidden_layers": 3, "num_attention_heads": 2}
_VISION = {**_BLOCKS, "image_size": 32, "patch_size": 8}
_TEXT = {**_BLOCKS, "vocab_size": 32, "max_position_embeddings": 12, "pad_token_id": 0, "bos_token_id": 1}


def encoded(image, format="PNG", **options):
    file = io.BytesIO()
    image.save(file, format, **options)
    return file.getvalue()


def pictures(count, seed=0):
    blobs = np.random.default_rng(seed).integers(0, 256, (count, 4, 4, 3), dtype=np.uint8)
    return [encoded(Image.fromarray(blob).resize((40, 36))) for blob in blobs]


def captions(count):
    """One or two for each image."""
    random = np.random.default_rng(0)
    return [[" ".join(random.choice(WORDS, random.integers(2, 7))) for _ in range(1 + row % 2)] for row in range(count)]


def save_tokenizer(folder):
    from tokenizers import Tokenizer, models, pre_tokenizers, processors
    from transformers import PreTrainedTokenizerFast

    vocabulary = {word: index for index, word in enumerate(["<pad>", "<s>", "<unk>", *WORDS])} | {"</s>": 31}
    tokenizer = Tokenizer(models.WordLevel(vocabulary, "<unk>"))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    tokenizer.post_processor = processors.TemplateProcessing(single="$A </s>", special_tokens=[("</s>", 31)])
    PreTrainedTokenizerFast(
        tokenizer_object=tokenizer, pad_token="<pad>", eos_token="</s>", unk_token="<unk>"
    ).save_pretrained(folder)


def save_open_clip(folder, config):
    import open_clip

    (folder / "open_clip_config.json").write_text(json.dumps({"model_cfg": config}))
    model = open_clip.create_model(f"local-dir:{folder}", pretrained_text=False)
    save_file(model.state_dict(), folder / "open_clip_model.safetensors")
    save_tokenizer(folder)


def open_clip_config(vision=(), text=(), **overrides):
    return {
        "embed_dim": 16,
        "vision_cfg": {"image_size": 32, "patch_size": 8, "width": 32, "head_width": 16, "layers": 3, **dict(vision)},
        "text_cfg": {
            **{"context_length": 12, "vocab_size": 32, "width": 32, "heads": 2, "layers": 3},
            **{"hf_tokenizer_name": "tiny", **dict(text)},
        },
        **overrides,
    }


def open_clip_clip(folder):
    save_open_clip(folder, open_clip_config())


def open_clip_own_tokenizer(folder):
    """Set up like OpenAI's releases: QuickGELU, and the byte-pair tokenizer that ships inside open_clip."""
    config = open_clip_config(text={"vocab_size": 49408}, quick_gelu=True)
    del config["text_cfg"]["hf_tokenizer_name"]
    save_open_clip(folder, config)


def open_clip_resnet(folder):
    save_open_clip(folder, open_clip_config({"layers": [1, 1, 1, 1], "width": 8, "image_size": 64, "patch_size": None}))


def open_clip_convnext(folder):
    vision = {"timm_model_name": "test_convnext", "timm_pool": "", "timm_proj": "linear", "image_size": 64}
    save_open_clip(folder, open_clip_config(vision))


def open_clip_coca(folder):
    decoder = {"context_length": 12, "vocab_size": 32, "width": 16, "heads": 2, "layers": 1}
    vision = {"attentional_pool": True, "attn_pooler_heads": 2, "output_tokens": True}
    text = {"embed_cls": True, "output_tokens": True, "width": 16}
    save_open_clip(folder, open_clip_config(vision, text, multimodal_cfg=decoder, custom_text=True))


def open_clip_siglip(folder):
    vision = {
        "timm_model_name": "vit_base_patch16_siglip_224",
        "timm_pool": "map",
        "timm_proj": "none",
        "timm_model_kwargs": {"img_size": 32, "patch_size": 8, "embed_dim": 32, "depth": 3, "num_heads": 2},
    }
    text = {"no_causal_mask": True, "proj_bias": True, "pool_type": "last"}
    save_open_clip(folder, open_clip_config(vision, text, embed_dim=32, custom_text=True, init_logit_bias=-10))


def transformers_clip(folder):
    from transformers import CLIPConfig, CLIPImageProcessor, CLIPModel

    config = CLIPConfig(text_config={**_TEXT, "eos_token_id": 31}, vision_config=_VISION, projection_dim=16)
    CLIPModel(config).save_pretrained(folder)
    CLIPImageProcessor(size={"shortest_edge": 32}, crop_size={"height": 32, "width": 32}).save_pretrained(folder)
    save_tokenizer(folder)


def transformers_siglip(folder):
    from transformers import SiglipConfig, SiglipImageProcessor, SiglipModel

    SiglipModel(SiglipConfig(text_config={**_TEXT, "eos_token_id": 31}, vision_config=_VISION)).save_pretrained(folder)
    SiglipImageProcessor(size={"height": 32, "width": 32}).save_pretrained(folder)
    save_tokenizer(folder)


def sentence_encoder(folder):
    from transformers import BertConfig, BertModel

    BertModel(BertConfig(**_TEXT)).save_pretrained(folder)
    save_tokenizer(folder)


def transformers_classifier(folder, **config):
    from transformers import ViTConfig, ViTForImageClassification, ViTImageProcessor

    ViTForImageClassification(ViTConfig(**_VISION, **config)).save_pretrained(folder)
    ViTImageProcessor(size={"height": 32, "width": 32}).save_pretrained(folder)


def timm_model(folder, architecture, **arguments):
    import timm

    model = timm.create_model(architecture, **arguments)
    timm.models._hub.save_for_hf(model, folder, model_args=arguments or None, safe_serialization=True)


def timm_resnet(folder):
    timm_model(folder, "test_resnet")


def timm_vit(folder):
    timm_model(folder, "test_vit", depth=1)


def edit_weights(folder, edit):
    [path] = folder.glob("*.safetensors")
    weights = {name: tensor.clone() for name, tensor in load_file(path).items()}
    edit(weights)
    save_file(weights, path, {"format": "pt"})


def _shift_vectors(weights):
    """Biases and some scales start at zero, which would hide whole terms from the tests."""
    for name in sorted(weights):
        if weights[name].ndim == 1:
            weights[name] += 0.1 * torch.randn_like(weights[name])


def saved(build, tmp_path_factory):
    """The folder of one of the models above, built once per test run."""
    folder = tmp_path_factory.getbasetemp() / build.__name__
    if not folder.exists():
        folder.mkdir()
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(0)
            build(folder)
            edit_weights(folder, _shift_vectors)
    return folder
