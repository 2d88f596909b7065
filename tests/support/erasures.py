"""Inputs for testing any unlearning method."""

from dataclasses import replace

import numpy as np
import pyarrow as pa
import torch

from rescind.algorithms.core.forget_lock import ForgetLock
from rescind.algorithms.federation.scope import Part
from rescind.algorithms.unlearning.apply import apply
from rescind.algorithms.unlearning.ease.excision import branches
from rescind.algorithms.unlearning.registry import configured
from support.federations import selector

RETRIEVE = {"task": "retrieve", "model.lora.rank": 4, "model.lora.logit_scale": 10}


def captioned(count=240, width=12):
    """Shard columns: embeddings of images with one to three captions, in three classes, on clients c0 to c3."""
    random = np.random.default_rng(0)
    images = random.normal(size=(count, width))
    mirrored = images * np.where(np.arange(width) % 4 == 0, -1, 1)
    return pa.table(
        {
            "id": [f"r{row}" for row in range(count)],
            "subject": [f"s{row // 2}" for row in range(count)],
            "client": [f"c{row // 2 % 4}" for row in range(count)],
            "label": np.array(["low", "mid", "high"])[images[:, :3].argmax(axis=1)],
            "image_embedding": images.tolist(),
            "text_embedding": [
                (text + 0.6 * random.normal(size=(1 + row % 3, width))).tolist() for row, text in enumerate(mirrored)
            ],
        }
    )


def site_of(federation, client):
    return federation.pool.host.sites[client].within(federation.scope)


def records_at(erasure, client, part=Part.FORGET):
    return site_of(erasure.federation, client).records(erasure.model.task, part)


def record_selectors(federation, client, count):
    """Requests for the client's first training records."""
    ids = site_of(federation, client).rows(Part.RETAINED)["id"].to_pylist()
    return [selector("record", value) for value in ids[:count]]


def outcome_of(name, erasure, **config):
    return apply(configured(name, replace(erasure.params, methods={name: config})), erasure).outcome


def with_lock(erasure, directions=3):
    """The model as if an earlier erasure had locked some random directions where they are."""
    weights = erasure.model.weights
    random = torch.randn(len(weights), directions, generator=torch.Generator().manual_seed(0), dtype=weights.dtype)
    basis = [torch.linalg.qr(random[branch]).Q for branch in branches(erasure.model.task).values()]
    return replace(erasure, model=replace(erasure.model, lock=ForgetLock.holding(basis, weights, 0.3)))
