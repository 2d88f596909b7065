"""30 rounds from raw images, encoding included, against PEFT running the whole backbone at every step.

RESCIND_DATA=FOLDER python -m benchmarks.speed.raw_images

The peer runs two rounds, and their time is scaled to 30. Both sides' times grow in step with the images.
"""

import argparse
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import pyarrow as pa
import torch

from benchmarks.common import federate, params_of, read_data
from benchmarks.recording import write_result
from benchmarks.speed.stopwatch import profiled, timed
from benchmarks.speed.whole_backbone import WholeBackbone, checked_difference
from rescind.algorithms.core.devices import compute_device
from rescind.algorithms.core.feature_cache import FeatureCache
from rescind.algorithms.core.state_store import StateStore
from rescind.algorithms.federation.federation import Federation
from rescind.algorithms.federation.local_sgd import LocalTrainingConfig
from rescind.algorithms.federation.pool import LocalPool
from rescind.algorithms.federation.scope import Part
from rescind.algorithms.federation.shards import Shards
from rescind.algorithms.federation.site import client_sites, server_site
from rescind.algorithms.models.adapters.adapted_backbone import AdaptedBackbone, load_adapted
from rescind.algorithms.models.backbones.runtime import Hardware
from rescind.algorithms.models.retrieval.task import Retrieve
from rescind.algorithms.training import train
from rescind.algorithms.unlearning.registry import hooks_for

BACKBONE, CLIENTS = "google/siglip-base-patch16-224", 2
CASES = {
    "output": ({"depth": "output"}, 20),
    "last_block": ({"depth": 1}, 3.5),
    "last_block_with_attention": ({"depth": 1, "layers": "all"}, 3.5),
}
"""The adapters, and the target."""
PARTS = {"encoding": (Retrieve, "encode"), "forward": (AdaptedBackbone, "embed"), "backward": (torch.autograd, "grad")}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--short", action="store_true", help="Tiny sizes. Prints, and writes no file.")
    parser.add_argument("--cases", nargs="+", choices=CASES, default=list(CASES))
    parser.add_argument("--images", type=int, default=16)
    options = parser.parse_args()
    if compute_device() != "cpu":
        parser.error("this measures CPU time, so hide the GPUs: CUDA_VISIBLE_DEVICES=")
    torch.set_num_threads(1)
    images, rounds, peer_rounds = (4, 2, 1) if options.short else (options.images, 30, 2)
    records, cases = _records(images), {}
    for name in options.cases:
        lora, target = CASES[name]
        with TemporaryDirectory() as folder:
            cases[name] = {"target": target, **measure(records, lora, rounds, peer_rounds, Path(folder))}
        load_adapted.cache_clear()
        print(name, cases[name], flush=True)
    if not options.short:
        sizes = {"images": images, "clients": CLIENTS, "rounds": rounds, "peer_rounds_run": peer_rounds}
        setting = {"backbone": BACKBONE, "bfloat16": Hardware.named("cpu").bfloat16, "threads": 1}
        write_result("speed-raw-images", {**setting, **sizes, "cases": cases})


def measure(records: pa.Table, lora: dict[str, Any], rounds: int, peer_rounds: int, folder: Path) -> dict[str, Any]:
    """Loading the backbone is left out on both sides."""
    settings = {"task": "retrieve", "model": {"backbone": BACKBONE, "lora": lora}, "federation.rounds": rounds}
    params = params_of({**settings, "data.splits": {"test": 0, "public": 0, "holdout": 0}})
    federate(records, params, folder / "shards")
    shards, hardware, ends = Shards.open(folder / "shards"), Hardware.named("cpu"), []
    federation = Federation.open(
        LocalPool(client_sites(shards, FeatureCache(folder / "features"))), server_site(shards)
    )
    task, hooks = Retrieve.fit(params, federation), hooks_for(params)
    _, ours, profile = profiled(
        lambda: train(federation, params, StateStore(folder / "state"), hooks, [lambda done: ends.append(done.end)]),
        PARTS,
    )

    peer = WholeBackbone(BACKBONE, task, LocalTrainingConfig.of(params, task), hardware, folder)
    clients, preparing = timed(lambda: [peer.prepared(site.rows(Part.RETAINED)) for site in client_sites(shards)])
    weights, training = timed(lambda: peer.train(task.initial_weights(params.seed), clients, peer_rounds))
    theirs = preparing + training * rounds / peer_rounds
    return {
        "rescind_seconds": ours,
        "peft_seconds_a_round": training / peer_rounds,
        "peft_seconds_scaled": theirs,
        "ratio": theirs / ours,
        "relative_difference": checked_difference(ends[peer_rounds - 1], weights, hardware, "weights"),
        "profile_of_rescind": profile,
    }


def _records(count: int) -> pa.Table:
    """With all five captions. Rescind encodes every one, and the peer one a step."""
    table = read_data("flickr8k.parquet")[:count]
    placement = {"client": [f"client-{row % CLIENTS}" for row in range(count)], "split": ["train"] * count}
    ids = table["image_id"]
    return pa.table({"id": ids, "subject": ids, "image": table["image"], "captions": table["captions"], **placement})


if __name__ == "__main__":
    main()
