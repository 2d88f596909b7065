"""A LoRA round on a CLIP-sized model, per-sample gradients, exact sums and EASE's decomposition, on a GPU.

pip install torch peft transformers pyarrow pillow pydantic scipy threadpoolctl && pip install --no-deps -e .
python -m benchmarks.speed.gpu

The decomposition writes 4 GB of temporary files.
"""

import argparse
import time
from collections.abc import Callable
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from typing import Any, TypeVar

import numpy as np
import torch
from threadpoolctl import threadpool_limits

from benchmarks.common import federate, params_of
from benchmarks.recording import write_result
from benchmarks.speed.random_clip import random_pairs, save_clip
from benchmarks.speed.stopwatch import timed
from benchmarks.speed.stored_updates import StoredUpdates, decomposed
from benchmarks.speed.whole_backbone import WholeBackbone, checked_difference
from rescind.algorithms.core.devices import compute_device
from rescind.algorithms.core.model import Model
from rescind.algorithms.federation.fedavg import fedavg
from rescind.algorithms.federation.local_sgd import LocalTrainingConfig
from rescind.algorithms.federation.scope import Part
from rescind.algorithms.federation.shards import Shards
from rescind.algorithms.federation.site import client_sites
from rescind.algorithms.models.backbones.runtime import Hardware
from rescind.algorithms.models.closed_form.products import Products
from rescind.algorithms.models.per_sample_gradients import batched_gradients, looped_gradients
from rescind.algorithms.models.retrieval.task import Retrieve

T = TypeVar("T")

CASES = {"last_block": {"depth": 1}, "all_blocks": {"depth": "all", "layers": "all"}}
CLIENTS, REPEATS = 2, 3
# Random towers are far steeper than trained ones. At the default rate, rounding would part the two sides.
LEARNING_RATE = 1e-4


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda")
    parser.add_argument("--short", action="store_true", help="Tiny sizes. Prints, and writes no file.")
    options = parser.parse_args()
    if options.device != compute_device():
        parser.error(f"Rescind would run on {compute_device()} here. CUDA_VISIBLE_DEVICES shows or hides the GPUs")
    torch.set_num_threads(1)
    hardware = Hardware.named(options.device)
    name = torch.cuda.get_device_name() if hardware.is_gpu else "cpu"
    result: dict[str, Any] = {"device": name, "bfloat16": hardware.bfloat16}
    with TemporaryDirectory() as temporary:
        folder = Path(temporary)
        result["parameters"] = save_clip(folder / "clip", tiny=options.short)
        for case in CASES:
            result[case] = measure_adapters(folder, case, 16 if options.short else 512, hardware)
        result["kernel sums"] = measure_sums(2_000 if options.short else 100_000)
        stored = StoredUpdates(folder, 200, 50, 10) if options.short else StoredUpdates(folder)
        result["decomposition"] = measure_decomposition(stored)
    for key, value in result.items():
        print(key, value)
    if not options.short:
        write_result(f"speed-gpu-{options.device}", result)


def measure_adapters(folder: Path, case: str, images: int, hardware: Hardware) -> dict[str, Any]:
    """A round against PEFT's, and one batch's per-sample gradients against a loop over its records."""
    backbone, splits = str(folder / "clip"), {"test": 0, "public": 0, "holdout": 0}
    settings = {"backbone": backbone, "lora": {"rank": 16, **CASES[case]}}
    params = params_of({"task": "retrieve", "model": settings, "data.splits": splits})
    federation, _ = federate(random_pairs(images, CLIENTS), params, folder / case)
    task, schedule = Retrieve.fit(params, federation), LocalTrainingConfig(params.seed, LEARNING_RATE)
    start = Model(task, task.initial_weights(params.seed))
    _, encoding = timed(lambda: federation.run(lambda site: len(site.records(task))), _clock)
    trained, ours = _warm(lambda: fedavg(federation, start, schedule, 1).weights)

    sites = client_sites(Shards.open(folder / case))
    peer = WholeBackbone(backbone, task, schedule, hardware, folder / case)
    clients = [peer.prepared(site.rows(Part.RETAINED)) for site in sites]
    expected, theirs = _warm(lambda: peer.train(start.weights, clients, 1))

    batch = sites[0].records(task).take(torch.arange(min(32, images // CLIENTS)))
    blocks, batched = _warm(lambda: batched_gradients(task, trained, batch))
    wanted, looped = _warm(lambda: looped_gradients(task, trained, batch))
    if blocks is None:
        raise SystemExit("The batched pass could not give this model's per-sample gradients.")
    return {
        "images": images,
        "weights": task.layout.size,
        "encoding_seconds": encoding,
        "round_seconds": ours,
        "peft_round_seconds": theirs,
        "round_ratio": theirs / ours,
        "round_difference": checked_difference(trained, expected, hardware, "weights"),
        "gradient_records": len(batch),
        "gradients_seconds": batched,
        "looped_gradients_seconds": looped,
        "gradients_ratio": looped / batched,
        "gradients_difference": checked_difference(torch.cat(blocks, 1), torch.cat(wanted, 1), hardware, "gradients"),
    }


def measure_sums(rows: int, width: int = 2300) -> dict[str, Any]:
    """A kernel head's sums of products, against one CPU thread's. Making the features stays on the CPU."""
    chunks = np.split(np.random.default_rng(0).integers(-4096, 4096, (rows, width)).astype(float), rows // 2000)

    def summed(announced: int) -> np.ndarray:
        running = Products(width, announced)
        for chunk in chunks:
            running.add(chunk)
        return running.packed()

    with threadpool_limits(1):
        (ours, seconds), (expected, on_cpu) = _warm(lambda: summed(rows)), timed(lambda: summed(0), _clock)
    return {"rows": rows, "seconds": seconds, "ratio": on_cpu / seconds, "equal": np.array_equal(ours, expected)}


def measure_decomposition(stored: StoredUpdates) -> dict[str, Any]:
    stored.write()
    erasure = stored.erasure()
    subspaces, seconds = timed(lambda: decomposed(erasure), _clock)
    sizes = {"weights": len(erasure.model.weights), "updates": stored.clients * stored.rounds}
    return {**sizes, "seconds": seconds, "largest_error": stored.largest_error(subspaces)}


def _warm(work: Callable[[], T]) -> tuple[T, float]:
    """The first run's result, and the median time of the next."""
    return work(), median(timed(work, _clock)[1] for _ in range(REPEATS))


def _clock() -> float:
    if compute_device() == "cuda":
        torch.cuda.synchronize()
    return time.perf_counter()


if __name__ == "__main__":
    main()
