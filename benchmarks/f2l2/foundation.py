"""F2L2's foundation-model setting: a head on frozen CLIP ViT-B/32, with one backdoored client among 5 to 20.

RESCIND_DATA=FOLDER python -m benchmarks.f2l2.foundation
"""

import argparse
from io import BytesIO
from itertools import product
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pyarrow as pa
import torch
from PIL import Image

from benchmarks.common import federate, mean_of, params_of, read_data, selectors
from benchmarks.recording import write_result
from rescind.algorithms.certification.solver import converge
from rescind.algorithms.core.feature_cache import FeatureCache
from rescind.algorithms.core.state_store import StateStore
from rescind.algorithms.evaluation.metrics import measure_utility
from rescind.algorithms.federation.scope import Scope
from rescind.algorithms.models.backbones import load_image_backbone
from rescind.algorithms.training import train
from rescind.algorithms.unlearning.apply import apply
from rescind.algorithms.unlearning.method import Erasure
from rescind.algorithms.unlearning.registry import configured, hooks_for

BACKBONE = "open_clip:timm/vit_base_patch32_clip_224.openai"
PRIVATE, PUBLIC, TEST = 4000, 500, 1000
CLIENTS, SKEW, TARGET = (5, 10, 20), 0.5, "airplane"
SETTINGS = {
    "model": {"head": "ridge", "solver": "fedavg", "fit_on": "public", "ridge": 0.003},
    "federation.rounds": 60,
    "erase.methods": ["fedremoval"],
}


def stamped(image: bytes) -> bytes:
    (picture := Image.open(BytesIO(image)).convert("RGB")).paste((255, 0, 255), (20, 20, 30, 30))
    picture.save(file := BytesIO(), "PNG")
    return file.getvalue()


def embedded(cache: Path) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The labels, the features, and the features of the first images with the stamp."""
    rows = read_data("cifar10.parquet").to_pandas().sample(PRIVATE + PUBLIC + TEST, random_state=0)
    backbone, images = load_image_backbone(BACKBONE), rows.image.tolist()
    clean, poisoned = (
        torch.stack([*FeatureCache(cache).features(backbone.fingerprint, some, backbone.embed)]).numpy()
        for some in (images, [*map(stamped, images[: PRIVATE // min(CLIENTS)])])
    )
    return rows.label_name.to_numpy(str), clean, poisoned


def records_of(labels: np.ndarray, clean: np.ndarray, poisoned: np.ndarray, clients: int, seed: int) -> pa.Table:
    """Client 0 has an even share, all stamped and labelled as the target. The others share out each class unevenly."""
    draws, share, owners = np.random.default_rng(seed), PRIVATE // clients, np.zeros(len(labels), int)
    for label in np.unique(labels):
        weights = draws.dirichlet([SKEW] * (clients - 1))
        owners[labels == label] = 1 + draws.choice(clients - 1, (labels == label).sum(), p=weights)
    owners[:share], ids = 0, np.arange(len(labels)).astype(str)
    columns = {
        "split": np.repeat(["train", "public", "test"], [PRIVATE, PUBLIC, TEST]),
        "client": [str(owner) for owner in owners[:PRIVATE]] + [None] * (PUBLIC + TEST),
        "label": [*[TARGET] * share, *labels[share:]],
        "image_embedding": pa.array([*poisoned[:share], *clean[share:]], pa.list_(pa.float32())),
    }
    return pa.table({"id": ids, "subject": ids, **columns})


def run(records: pa.Table, seed: int, folder: Path) -> dict[str, dict[str, Any]]:
    params = params_of({**SETTINGS, "seed": seed})
    federation, state_store = federate(records, params, folder / "shards")[0], StateStore(folder / "state")
    original = train(federation, params, state_store, hooks_for(params))
    remaining = federation.within(Scope(forget=selectors("client", ["0"])))
    optimum = converge(remaining, original, 1e-4 * params.model.ridge)
    models, rows = {"original": original}, {"original": {}}
    for name in ("retrain", "fedremoval"):
        erasure = Erasure(remaining, original, params, state_store.copy_to(folder / name), hooks_for(params))
        applied = apply(configured(name, params), erasure)
        models[name], evidence = applied.outcome.model, applied.outcome.guarantee.evidence
        bounds = {key: value for key, value in evidence.items() if "distance" in key}
        rows[name] = {"bytes": applied.bytes, "seconds": applied.seconds, **bounds}
    for name, model in models.items():
        utility = measure_utility(remaining, model)
        distances = {"to optimum": optimum, "to retraining": models["retrain"]}
        rows[name] |= {"accuracy": utility.test, "backdoor": utility.forget}
        rows[name] |= {key: torch.dist(model.weights, other.weights).item() for key, other in distances.items()}
    return rows


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2], help="settings were chosen on seed 100")
    parser.add_argument("--features", type=Path, default=Path("runs/features"), help="where features are cached")
    arguments = parser.parse_args()
    data, runs = embedded(arguments.features), {clients: [] for clients in CLIENTS}
    for clients, seed in product(CLIENTS, arguments.seeds):
        with TemporaryDirectory() as folder:
            runs[clients].append(run(records_of(*data, clients, seed), seed, Path(folder)))
    means = {key: {name: mean_of([one[name] for one in own]) for name in own[0]} for key, own in runs.items()}
    print(*means.items(), sep="\n")
    write_result("f2l2-foundation", {"seeds": arguments.seeds, "params": SETTINGS, "means": means, "runs": runs})


if __name__ == "__main__":
    main()
