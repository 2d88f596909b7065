"""Convert google/siglip-base-patch16-224 from transformers' layout to an open_clip folder, and check it.

    python examples/siglip_to_open_clip.py FOLDER

The folder holds the weights, the config and the tokenizer, so `model.backbone=FOLDER` downloads nothing more.
"""

import argparse
import json
from pathlib import Path

import open_clip
import torch
from PIL import Image
from safetensors.torch import save_file
from sklearn.datasets import load_sample_images
from transformers import AutoProcessor, SiglipModel

CHECKPOINT = "google/siglip-base-patch16-224"
ARCHITECTURE = "ViT-B-16-SigLIP"
PREPROCESSING = {"mean": [0.5] * 3, "std": [0.5] * 3, "interpolation": "bicubic", "resize_mode": "squash"}
CAPTIONS = ["A pagoda above a lake, in summer.", "an orange flower"]

# open_clip's name for each of transformers' layers.
IMAGE_BLOCK = {
    "layer_norm1": "norm1",
    "self_attn.out_proj": "attn.proj",
    "layer_norm2": "norm2",
    "mlp.fc1": "mlp.fc1",
    "mlp.fc2": "mlp.fc2",
}
TEXT_BLOCK = {
    "layer_norm1": "ln_1",
    "self_attn.out_proj": "attn.out_proj",
    "layer_norm2": "ln_2",
    "mlp.fc1": "mlp.c_fc",
    "mlp.fc2": "mlp.c_proj",
}
OTHER_LAYERS = {
    "vision_model.embeddings.patch_embedding": "visual.trunk.patch_embed.proj",
    "vision_model.post_layernorm": "visual.trunk.norm",
    "vision_model.head.attention.out_proj": "visual.trunk.attn_pool.proj",
    "vision_model.head.layernorm": "visual.trunk.attn_pool.norm",
    "vision_model.head.mlp.fc1": "visual.trunk.attn_pool.mlp.fc1",
    "vision_model.head.mlp.fc2": "visual.trunk.attn_pool.mlp.fc2",
    "text_model.final_layer_norm": "text.ln_final",
    "text_model.head": "text.text_projection",
}


def convert_weights(model: SiglipModel) -> dict[str, torch.Tensor]:
    old = model.state_dict()
    new = {
        "logit_scale": old["logit_scale"].squeeze(),
        "logit_bias": old["logit_bias"].squeeze(),
        "visual.trunk.pos_embed": old["vision_model.embeddings.position_embedding.weight"][None],
        "visual.trunk.attn_pool.latent": old["vision_model.head.probe"],
        "text.token_embedding.weight": old["text_model.embeddings.token_embedding.weight"],
        "text.positional_embedding": old["text_model.embeddings.position_embedding.weight"],
    }
    towers = [
        ("vision_model", "visual.trunk.blocks", IMAGE_BLOCK, "attn.qkv."),
        ("text_model", "text.transformer.resblocks", TEXT_BLOCK, "attn.in_proj_"),
    ]
    for kind in ("weight", "bias"):
        new |= {f"{theirs}.{kind}": old[f"{ours}.{kind}"] for ours, theirs in OTHER_LAYERS.items()}
        query, key, value = old[f"vision_model.head.attention.in_proj_{kind}"].chunk(3)
        new[f"visual.trunk.attn_pool.q.{kind}"] = query.clone()
        new[f"visual.trunk.attn_pool.kv.{kind}"] = torch.cat([key, value])
        for tower, blocks, layers, joint in towers:
            for index in range(len(model.get_submodule(f"{tower}.encoder.layers"))):
                source, target = f"{tower}.encoder.layers.{index}", f"{blocks}.{index}"
                new |= {f"{target}.{theirs}.{kind}": old[f"{source}.{ours}.{kind}"] for ours, theirs in layers.items()}
                new[f"{target}.{joint}{kind}"] = torch.cat([old[f"{source}.self_attn.{x}_proj.{kind}"] for x in "qkv"])
    return new


def converted_config() -> dict:
    config = open_clip.get_model_config(ARCHITECTURE)
    # This checkpoint uses GELU's tanh approximation, and the built-in architecture the exact one.
    config["vision_cfg"]["timm_model_kwargs"] = {"act_layer": "gelu_tanh"}
    config["text_cfg"]["act_kwargs"] = {"approximate": "tanh"}
    config["text_cfg"]["hf_tokenizer_name"] = CHECKPOINT
    return {"model_cfg": config, "preprocess_cfg": PREPROCESSING}


@torch.no_grad()
def agreement(folder: Path, original: SiglipModel, processor: AutoProcessor) -> dict[str, float]:
    """Each tower's lowest cosine between the two libraries, each with its own preprocessing."""
    model, transform = open_clip.create_model_from_pretrained(f"local-dir:{folder}")
    tokenize = open_clip.get_tokenizer(f"local-dir:{folder}")
    photos = [Image.fromarray(pixels) for pixels in load_sample_images().images]
    expected = original(**processor(text=CAPTIONS, images=photos, padding="max_length", return_tensors="pt"))
    images = model.eval().encode_image(torch.stack([transform(photo) for photo in photos]))
    return {
        "image": torch.cosine_similarity(images, expected.image_embeds).min().item(),
        "text": torch.cosine_similarity(model.encode_text(tokenize(CAPTIONS)), expected.text_embeds).min().item(),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    folder = parser.parse_args().folder
    original, processor = SiglipModel.from_pretrained(CHECKPOINT), AutoProcessor.from_pretrained(CHECKPOINT)

    folder.mkdir(parents=True, exist_ok=True)
    save_file(convert_weights(original), folder / "open_clip_model.safetensors")
    (folder / "open_clip_config.json").write_text(json.dumps(converted_config(), indent=2))
    processor.tokenizer.save_pretrained(folder)

    cosines = agreement(folder, original, processor)
    for tower, cosine in cosines.items():
        print(f"{tower} tower: cosine {cosine:.6f} with transformers")
    if min(cosines.values()) < 0.99995:
        raise SystemExit(f"The converted model in {folder} does not match the original. Do not use it.")


if __name__ == "__main__":
    main()
