"""A classifier that memorises, so that attacks have something to find."""

from dataclasses import replace

import numpy as np
import pyarrow as pa

from rescind.algorithms.unlearning.apply import apply
from rescind.algorithms.unlearning.registry import configured
from rescind.algorithms.unlearning.retrain import Retrain
from rescind.domain.gate import judge
from rescind.domain.guarantees import GuaranteeKind
from rescind.domain.params.setting import Section

MEMORISING = {
    "model.head": "softmax",
    "model.ridge": 0,
    "federation.rounds": 10,
    "federation.local_epochs": 1,
    "federation.batch_size": 64,
    "federation.learning_rate": 6,
    "erase.methods": ["finetune"],
    "audit.shadows": 8,
}


def wide_records(count=1750, width=400, seed=0):
    """Shard columns: four classes that a few of many features tell apart. Half of the client `leaver` is held out."""
    random, row = np.random.default_rng(seed), np.arange(count)
    labels = random.integers(4, size=count)
    features = random.normal(size=(count, width)) + 2 * np.eye(4, width)[labels]
    splits = np.array(["train", "train", "train", "holdout", "holdout", "test", "train"])[row % 7]
    clients = np.where(np.isin(row % 7, [1, 2, 3, 4]), "leaver", "stayer")
    return pa.table(
        {
            "id": [f"record-{one}" for one in row],
            "subject": [f"person-{one}" for one in row],
            "client": pa.array(clients, mask=splits == "test"),
            "split": np.where(row < 7, np.where(splits == "test", "public", splits), splits),
            "label": np.array(list("abcd"))[labels],
            "image_embedding": pa.array(list(features.astype(np.float32))),
        }
    )


def at_level(erasure, level, **settings):
    audit = replace(erasure.params.audit, level=level, **settings)
    return replace(erasure, params=replace(erasure.params, audit=audit))


class Unproved(Retrain):
    name = "unproved"
    guarantee = GuaranteeKind.EMPIRICAL


def tried(auditor, method, erasure, share=1.0):
    """The audit of the method's result, and the verdict on it."""
    outcome = apply(method, erasure).outcome
    audit = auditor.audit(method, outcome, share)
    return audit, judge(outcome.guarantee.kind, audit, erasure.params.gate, erasure.goal)


def method_of(name, erasure, **config):
    return (
        Unproved(Section())
        if name == Unproved.name
        else configured(name, replace(erasure.params, methods={name: config}))
    )
