"""Small real images, as shard columns."""

import io

import numpy as np
import pyarrow as pa
from PIL import Image
from sklearn.datasets import load_digits

PIXELS = {"model.image_size": 8, "model.greyscale": True}


def png(pixels):
    file = io.BytesIO()
    Image.fromarray(np.asarray(pixels, dtype=np.uint8)).save(file, "PNG")
    return file.getvalue()


def digit_images(count=600, classes=10):
    """scikit-learn's 8×8 digits, with a subject for each record, and clients c0 to c3."""
    digits = load_digits(n_class=classes)
    rows = range(min(count, len(digits.target)))
    return pa.table(
        {
            "id": [f"r{row}" for row in rows],
            "subject": [f"s{row}" for row in rows],
            "client": [f"c{row // 10 % 4}" for row in rows],
            "label": [str(digits.target[row]) for row in rows],
            "image": [png(digits.images[row] * 15) for row in rows],
        }
    )
