"""Per-sample gradients against Opacus and vmap(grad), and a whole OrthoGrad step against a loop with QR.

All run the same timm model with PEFT's LoRA in it and random weights. Needs `pip install '.[benchmarks]'`, and of
Rescind only `algorithms` and `domain`.
"""

import argparse
import time
import warnings
from collections.abc import Callable
from copy import deepcopy
from dataclasses import asdict, dataclass
from functools import partial
from importlib.metadata import version
from itertools import accumulate
from pathlib import Path
from statistics import median
from typing import Any

import timm
import torch
from opacus.grad_sample import GradSampleModule, GradSampleModuleExpandedWeights
from peft import LoraConfig, inject_adapter_in_model
from torch import Tensor, nn
from torch.func import functional_call, grad, vmap
from torch.nn.functional import cross_entropy

from benchmarks.recording import write_result
from rescind.algorithms.core.layout import Layout
from rescind.algorithms.core.task import Records
from rescind.algorithms.models.per_sample_gradients import batched_gradients
from rescind.algorithms.unlearning.orthograd.method import OrthoGradConfig, OrthoGradRule
from rescind.algorithms.unlearning.stepwise.optimiser import Optimiser
from rescind.algorithms.unlearning.stepwise.steps import Step

RANK, CLASSES, ALPHA = 8, 10, 0.5
TOLERANCE = 1e-2
"""Of a result's length. Rounding can switch a ReLU, which changes a gradient by far more than rounding."""


@dataclass(frozen=True)
class Case:
    architecture: str
    side: int
    batch: int
    """Retained records in a step, and forgotten ones."""
    adapted: str


CASES = {
    "resnet18-32": Case("resnet18", 32, 64, r"layer\d\.\d\.conv\d"),
    "resnet18-224": Case("resnet18", 224, 16, r"layer\d\.\d\.conv\d"),
    "vit-tiny-224": Case("vit_tiny_patch16_224", 224, 16, r"blocks\.\d+\.attn\.(qkv|proj)"),
}
Contender = Callable[[], Tensor | list[Tensor]]
"""A list holds each tensor's gradients. Joining them is not timed."""


class Task:
    """As much of a `LearningTask` as a step uses."""

    couples_records = False

    def __init__(self, name: str, model: nn.Module) -> None:
        self.digest, self.model = name, model
        self.layout = Layout({name: tuple(tensor.shape) for name, tensor in trained(model).items()})

    def losses(self, weights: Tensor, batch: Records, seed: int = 0) -> Tensor:
        logits = functional_call(self.model, self.layout.unflatten(weights), batch["image"])
        return cross_entropy(logits, batch["label"], reduction="none")

    separate_losses = losses


def trained(model: nn.Module) -> dict[str, Tensor]:
    return {name: tensor for name, tensor in model.named_parameters() if tensor.requires_grad}


def build(case: Case) -> nn.Module:
    model = timm.create_model(case.architecture, num_classes=CLASSES)
    # timm starts a residual branch's last norm at zero, which would leave its adapters no gradient.
    for layer in model.modules():
        if isinstance(layer, nn.BatchNorm2d):
            nn.init.ones_(layer.weight)
    config = LoraConfig(r=RANK, lora_alpha=RANK, target_modules=case.adapted, init_lora_weights=False)
    return inject_adapter_in_model(config, model).eval()


def random_batch(case: Case, device: str) -> Records:
    tensors = {
        "image": torch.randn(case.batch, 3, case.side, case.side),
        "label": torch.randint(CLASSES, (case.batch,)),
    }
    return Records({name: tensor.to(device) for name, tensor in tensors.items()}, *[torch.arange(case.batch)] * 2)


def plain_gradient(model: nn.Module, images: Tensor, labels: Tensor) -> Tensor:
    chunks = torch.autograd.grad(cross_entropy(model(images), labels), list(trained(model).values()))
    return torch.cat([chunk.flatten() for chunk in chunks])


def by_loop(model: nn.Module, batch: Records) -> Tensor:
    return torch.stack(
        [
            plain_gradient(model, *sample)
            for sample in zip(batch["image"].split(1), batch["label"].split(1), strict=True)
        ]
    )


def by_vmap(model: nn.Module, batch: Records) -> list[Tensor]:
    def loss(tensors: dict[str, Tensor], image: Tensor, label: Tensor) -> Tensor:
        return cross_entropy(functional_call(model, tensors, image[None]), label[None])

    tensors = {name: tensor.detach() for name, tensor in trained(model).items()}
    return list(vmap(grad(loss), (None, 0, 0))(tensors, batch["image"], batch["label"]).values())


def by_opacus(model: nn.Module, batch: Records, mode: str) -> Contender:
    model = deepcopy(model)
    # Opacus watches only layers in training mode. Batch norm stays as it is.
    for name, layer in model.named_modules():
        layer.training = "lora_" in name
    tensors = list(trained(model).values())
    if mode == "ew":
        wrapped = GradSampleModuleExpandedWeights(model, loss_reduction="sum")
    else:
        wrapped = GradSampleModule(model, loss_reduction="sum", strict=False, force_functorch=mode == "functorch")

    def run() -> list[Tensor]:
        cross_entropy(wrapped(batch["image"]), batch["label"], reduction="sum").backward()
        found = [tensor.grad_sample for tensor in tensors]
        wrapped.zero_grad(set_to_none=True)
        return found

    return run


def unfused(model: nn.Module) -> nn.Module | None:
    """vmap has no batching rule for some fused attention kernels, so it is tried without them too."""
    model = deepcopy(model)
    layers = [layer for layer in model.modules() if getattr(layer, "fused_attn", False)]
    for layer in layers:
        layer.fused_attn = False
    return model if layers else None


def step_by_loop_and_qr(model: nn.Module, weights: Tensor, step: Step) -> Tensor:
    ascent, rows = plain_gradient(model, step.forget["image"], step.forget["label"]), by_loop(model, step.retain)
    basis = torch.linalg.qr(rows.T).Q
    return weights - (ALPHA * rows.mean(dim=0) - (1 - ALPHA) * (ascent - basis @ (basis.T @ ascent)))


def seconds_of(run: Contender, device: str) -> float:
    """CPU time on a CPU, so that other work on the machine counts for little."""
    clock = time.process_time if device == "cpu" else lambda: torch.cuda.synchronize(device) or time.perf_counter()
    started = clock()
    run()
    return clock() - started


def peak_bytes(run: Contender, device: str) -> int:
    """The most that torch's allocator held at once, beyond the model and the batch."""
    if device != "cpu":
        torch.cuda.reset_peak_memory_stats(device)
        before = torch.cuda.memory_allocated(device)
        run()
        return torch.cuda.max_memory_allocated(device) - before
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU], profile_memory=True) as profile:
        run()
    events = [event for event in profile.profiler.kineto_results.events() if event.name() == "[memory]"]
    return max(accumulate(event.nbytes() for event in sorted(events, key=lambda event: event.start_ns())))


def contest(contenders: dict[str, Contender], origin: Tensor | float, repeats: int, device: str) -> dict[str, Any]:
    """The first is the reference for the others' results, which are measured from `origin`."""
    rows: dict[str, dict[str, Any]] = {}
    expected = None
    for name, run in contenders.items():
        found = run()
        found = (torch.cat([part.flatten(1) for part in found], dim=1) if isinstance(found, list) else found) - origin
        expected = found if expected is None else expected
        error = ((found - expected).norm() / expected.norm()).item()
        if not error <= TOLERANCE:
            raise SystemExit(f"{name} differs from the loop by {error:.2g} of its length.")
        rows[name] = {"error": error, "peak_mb": peak_bytes(run, device) / 1e6, "runs": []}
    names = list(rows)
    for repeat in range(repeats):
        for name in names[repeat % len(names) :] + names[: repeat % len(names)]:
            rows[name]["runs"].append(seconds_of(contenders[name], device))
    for name, row in rows.items():
        ratios = [theirs / ours for theirs, ours in zip(row["runs"], rows["rescind"]["runs"], strict=True)]
        row |= {"seconds": median(row["runs"]), "ratio": median(ratios), "ratio_range": [min(ratios), max(ratios)]}
        timing = f"{row['seconds']:7.3f} s {row['ratio']:5.2f}× ({min(ratios):.2f} to {max(ratios):.2f})"
        print(f"  {name:18}{timing} {row['peak_mb']:6.0f} MB, error {row['error']:.0e}")
    return rows


def measure(name: str, repeats: int, device: str) -> dict[str, Any]:
    torch.manual_seed(0)
    case = CASES[name]
    model = build(case).to(device)
    task = Task(name, model)
    weights, step = (
        task.layout.flatten(trained(model)).detach(),
        Step(task, *(random_batch(case, device) for _ in "fr")),
    )
    gradients = {
        "loop": partial(by_loop, model, step.retain),
        "rescind": partial(batched_gradients, task, weights, step.retain),
        **{f"opacus-{mode}": by_opacus(model, step.retain, mode) for mode in ("hooks", "functorch", "ew")},
        "vmap": partial(by_vmap, model, step.retain),
    }
    if plain := unfused(model):
        gradients["vmap-unfused"] = partial(by_vmap, plain, step.retain)
    rule = OrthoGradRule(OrthoGradConfig(alpha=ALPHA))
    steps = {
        "loop-qr": partial(step_by_loop_and_qr, model, weights, step),
        "rescind": lambda: rule.advance(weights, [step], Optimiser("sgd", 1.0), {}),
    }
    print(f"{name}: {len(weights):,} trained weights")
    results = {"gradients": contest(gradients, 0.0, repeats, device), "step": contest(steps, weights, repeats, device)}
    return {**asdict(case), "trained_weights": len(weights), **results}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cpu", help="cpu, cuda or cuda:N")
    parser.add_argument("--cases", nargs="+", choices=CASES, default=list(CASES))
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument("--output", type=Path, help="default: benchmarks/results/orthograd-speed-DEVICE.json")
    options = parser.parse_args()
    if options.device != "cpu" and not (options.device.startswith("cuda") and torch.cuda.is_available()):
        parser.error(f"the device {options.device!r} is not available here")
    torch.set_num_threads(1)
    # With TF32, the contenders' results would differ by more than the check allows.
    torch.backends.cudnn.allow_tf32 = False
    warnings.filterwarnings("ignore", "Full backward hook|There is a performance drop")
    cases = {name: measure(name, options.repeats, options.device) for name in options.cases}
    machine = {name: version(name) for name in ("opacus", "peft", "timm")} | {"threads": torch.get_num_threads()}
    if options.device != "cpu":
        machine["device"] = torch.cuda.get_device_name(options.device)
    write_result(f"orthograd-speed-{options.device.partition(':')[0]}", {"cases": cases}, options.output, **machine)


if __name__ == "__main__":
    main()
