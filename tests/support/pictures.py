"""Small real images, as shard columns."""

import io

import numpy as np
import pyarrow as pa
from PIL import Image
from sklearn.datasets import load_digits

PIXELS = {"model.image_size": 8, "model.greyscale": True}
LINEARISED = {
    **PIXELS,
    "model.head": "mlp",
    "model.hidden": [6],
    "model.filters": [3, 4],
    "model.activation": "smelu",
    "model.linearise": True,
    "model.fit_on": "public",
    "model.pretrain_steps": 30,
    "model.ridge": 0.01,
    "federation.rounds": 2,
    "erase.methods": ["fedremoval"],
}


def png(pixels):
    file = io.BytesIO()
    Image.fromarray(np.asarray(pixels, dtype=np.uint8)).save(file, "PNG")
    return file.getvalue()


def digit_images(count=600, classes=10):
    """scikit-learn's 8×8 digits, with a subject for each record. The server's records belong to none of c0 to c3."""
    digits = load_digits(n_class=classes)
    rows = range(min(count, len(digits.target)))
    splits = [{0: "test", 1: "public"}.get(row // 10 % 5, "train") for row in rows]
    return pa.table(
        {
            "id": [f"r{row}" for row in rows],
            "subject": [f"s{row}" for row in rows],
            "client": [f"c{row % 4}" if splits[row] == "train" else None for row in rows],
            "split": splits,
            "label": [str(digits.target[row]) for row in rows],
            "image": [png(digits.images[row] * 15) for row in rows],
        }
    )
