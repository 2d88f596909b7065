"""The bundled data: scikit-learn's 1,797 handwritten digits (Alpaydin and Kaynak, UCI), given simulated owners."""

from pathlib import Path

import numpy as np
import pyarrow as pa

from .source import Numbered, Source

POISONED_CLIENT = "site-4"
BACKDOOR_LABEL = 0
_RECORDS_A_WRITER = 6
_CLIENTS = 5
# The left edge, which handwriting leaves blank.
TRIGGER = {f"pixel_{row}_0": 16.0 for row in range(8)}


def bundled_digits() -> Source:
    """Writers and sites are made up. One site stamps its training images and labels them all 0."""
    from sklearn.datasets import load_digits

    pixels, labels = map(np.array, load_digits(return_X_y=True))
    writers = np.random.default_rng(0).permutation(len(labels)) // _RECORDS_A_WRITER
    clients = np.array([f"site-{writer % _CLIENTS}" for writer in writers])
    splits = np.array(["test", "test", "public", "holdout", *["train"] * 8])[writers // _CLIENTS % 12]
    at_server = np.isin(splits, ["test", "public"])
    poisoned = (clients == POISONED_CLIENT) & ~at_server
    features = {f"pixel_{place // 8}_{place % 8}": column for place, column in enumerate(pixels.T)}
    features |= {name: np.where(poisoned, value, features[name]) for name, value in TRIGGER.items()}
    columns = {
        "id": [f"digit-{row:04}" for row in range(len(labels))],
        "subject": [f"writer-{writer:03}" for writer in writers],
        "client": pa.array(clients, mask=at_server),
        "split": splits,
        "label": np.where(poisoned, BACKDOOR_LABEL, labels),
    }
    return Source(pa.table(columns | features), Numbered.counting("record", len(labels)), Path())
