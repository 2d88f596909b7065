"""Small federations that can be certified."""

import numpy as np
import pyarrow as pa

from support.federations import Trained, params_with, visits

CERTIFIED = {
    "model.head": "softmax",
    "model.fit_on": "public",
    "model.clip_norm": 1,
    "model.ridge": 0.1,
    "federation.rounds": 30,
    "certification.mode": "full_batch",
    "certification.sigma": 0.05,
}


def visits_with_a_server(count=600):
    """The server's records belong to no client, so that a client's leaving spares the preprocessing."""
    records = visits(count)
    splits = np.array(["train"] * 7 + ["holdout", "test", "public"])[np.arange(count) // 8 % 10]
    clients = pa.array(records["client"].to_pylist(), mask=np.isin(splits, ["test", "public"]))
    return records.drop_columns("client").append_column("client", clients).append_column("split", pa.array(splits))


def certified_run(folder, overrides=None):
    return Trained(visits_with_a_server(), params_with(CERTIFIED | (overrides or {})), folder)
