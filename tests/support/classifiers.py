"""Tiny image classifiers with random weights, and pictures that they can learn. Their classes are the colours."""

import json

import numpy as np
import pyarrow as pa

from support import tiny_models as tiny
from support.pictures import png

COLOURS = {"red": (190, 70, 70), "green": (70, 190, 70), "blue": (70, 70, 190)}
_LABELS = {"id2label": dict(enumerate(COLOURS))}


def resnet(folder):
    _timm(folder, "test_resnet", channels=[8, 8, 16, 16], stem_width=8, zero_init_last=False)
    # Untrained norm layers let the signal fade, until the biases drown it.
    tiny.edit_weights(folder, lambda weights: weights["bn1.weight"].mul_(20))


def vit(folder):
    _timm(folder, "test_vit", depth=2, embed_dim=16)


def transformers_resnet(folder):
    from transformers import ConvNextImageProcessor, ResNetConfig, ResNetForImageClassification

    config = ResNetConfig(embedding_size=8, hidden_sizes=[8, 16], depths=[1, 2], layer_type="basic", **_LABELS)
    ResNetForImageClassification(config).save_pretrained(folder)
    ConvNextImageProcessor(size={"shortest_edge": 32}).save_pretrained(folder)


def transformers_vit(folder):
    tiny.transformers_classifier(folder, **_LABELS)


def _timm(folder, architecture, **arguments):
    tiny.timm_model(folder, architecture, num_classes=len(COLOURS), **arguments)
    config = json.loads((folder / "config.json").read_text())
    (folder / "config.json").write_text(json.dumps({**config, "label_names": list(COLOURS)}))


def fine_tuned(build, tmp_path_factory, how="lora"):
    """Overrides for `params_with`. `last_block` spares the seconds that importing PEFT takes."""
    return {
        "model.backbone": str(tiny.saved(build, tmp_path_factory)),
        "model.image_size": 32,
        "model.head": "softmax",
        "model.fine_tune": how,
        "model.lora.rank": 4,
        "federation.rounds": 3,
        "federation.batch_size": 16,
    }


def swatches(count=90):
    """Shard columns, on clients c0 and c1, with every split."""
    random, labels = np.random.default_rng(0), list(COLOURS) * (count // 3)
    ids = [f"r{row}" for row in range(len(labels))]
    splits = [{0: "test", 1: "test", 2: "public", 3: "holdout"}.get(row // 3 % 10, "train") for row in range(len(ids))]
    return pa.table(
        {
            "id": ids,
            "subject": ids,
            "client": [None if split in ("test", "public") else f"c{row % 2}" for row, split in enumerate(splits)],
            "split": splits,
            "label": labels,
            "image": [png(np.add(COLOURS[label], random.integers(-60, 60, (8, 8, 3)))) for label in labels],
        }
    )
