"""64 shadow heads trained together, against the same shadows trained one by one.

RESCIND_DATA=FOLDER python -m benchmarks.speed.shadows
"""

import argparse
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import pyarrow as pa
import torch

from benchmarks.common import federate, params_of, read_data, selectors
from benchmarks.recording import write_result
from benchmarks.speed.stopwatch import profiled, timed
from rescind.algorithms.audit.cache import AuditCache
from rescind.algorithms.audit.shadows import Shadows
from rescind.algorithms.core.model import Model
from rescind.algorithms.core.state_store import StateStore
from rescind.algorithms.federation.scope import Scope
from rescind.algorithms.models.classify.stacked import Stack
from rescind.algorithms.training import train
from rescind.algorithms.unlearning.history import History
from rescind.algorithms.unlearning.method import Erasure
from rescind.algorithms.unlearning.registry import hooks_for

TARGET = 4
CASES = {
    "softmax_client": ("softmax", "client", 64),
    "softmax_subjects": ("softmax", "subject", 8),
    "mlp_client": ("mlp", "client", 8),
}
"""The head, what is requested, and how many of the shadows are also trained alone. Their time is scaled to all."""
TOLERANCES = {"softmax": 1e-4, "mlp": 1e-2}
"""Of what training moved the weights. A ReLU at its kink turns a rounding error into a record's whole gradient."""
PARTS = {"steps": (Stack, "step"), "storing_updates": (History, "on_round"), "saving_models": (Model, "save")}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--short", action="store_true", help="Tiny sizes. Prints, and writes no file.")
    parser.add_argument("--cases", nargs="+", choices=CASES, default=list(CASES))
    options = parser.parse_args()
    torch.set_num_threads(1)
    records, cases = _records(), {}
    for name in options.cases:
        with TemporaryDirectory() as folder:
            cases[name] = measure(records, *CASES[name], Path(folder), options.short)
        print(name, cases[name], flush=True)
    if not options.short:
        write_result("speed-shadows", {"target": TARGET, "threads": 1, "cases": cases})


def measure(records: pa.Table, head: str, kind: str, sample: int, folder: Path, short: bool) -> dict[str, Any]:
    rounds = 2 if short else 10
    params = params_of({"model.head": head, "federation.rounds": rounds, "audit.shadows": 4 if short else 64})
    everyone, subjects = federate(records, params, folder / "shards")
    state_store, hooks = StateStore(folder / "archive"), hooks_for(params)
    asked = selectors(kind, everyone.clients()[:1] if kind == "client" else subjects[:100])
    erasure = Erasure(everyone, train(everyone, params, state_store, hooks), params, state_store, hooks)
    erasure = replace(erasure, federation=everyone.within(Scope(forget=asked)))
    stacked, alone = (Shadows(erasure, AuditCache(folder / name), torch.arange(0)) for name in ("stacked", "alone"))

    _, together, profile = profiled(stacked.train, PARTS)
    expected, seconds = timed(lambda: [shadow.trained()[0] for shadow in alone.each[:sample]])
    one_by_one = seconds * len(alone.each) / len(expected)
    pairs = zip((shadow.trained()[0] for shadow in stacked.each[:sample]), expected, strict=True)
    difference = torch.stack([_difference(*pair, params.seed) for pair in pairs]).max().item()
    if not difference < TOLERANCES[head]:
        raise SystemExit(f"A shadow's weights differ by {difference:.1e} of what training moved them.")
    return {
        "shadows": len(stacked.each),
        "trained_alone": len(expected),
        "rounds": rounds,
        "records": everyone.count(),
        "clients": len(everyone.clients()),
        "holders": len(erasure.federation.forget_clients()),
        "weights": len(erasure.model.weights),
        "together_seconds": together,
        "one_by_one_seconds": one_by_one,
        "ratio": one_by_one / together,
        "largest_relative_difference": difference,
        "profile_of_together": profile,
    }


def _records() -> pa.Table:
    """Flickr8k's SigLIP embeddings. An image's class is the first of nine words that a caption has, or none."""
    embedded, captions = read_data("flickr8k-siglip.parquet"), read_data("flickr8k.parquet")["captions"].to_pylist()
    words = ("bike", "snow", "beach", "water", "dog", "girl", "boy", "woman", "man")
    said = [set(" ".join(texts).lower().split()) for texts in captions]
    labels = [next((word for word in words if word in found), "none") for found in said]
    ids = embedded["image_id"]
    return pa.table({"id": ids, "subject": ids, "label": labels, "image_embedding": embedded["image_embedding"]})


def _difference(model: Model, expected: Model, seed: int) -> torch.Tensor:
    return (model.weights - expected.weights).norm() / (expected.weights - expected.task.initial_weights(seed)).norm()


if __name__ == "__main__":
    main()
