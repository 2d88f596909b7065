"""A training step through the two forward passes that Rescind rewrites, against the library's own. Weights are random.

python -m benchmarks.speed.forward_passes
"""

import json
import time
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from statistics import median
from unittest.mock import patch

import timm
import torch
from timm.layers import AttentionPoolLatent
from torch import Tensor, nn

from benchmarks.recording import write_result
from rescind.algorithms.models.adapters.attention_pool import quick_poolings
from rescind.algorithms.models.adapters.small_maps import quick_convolutions

REPEATS = 9


def step(
    module: nn.Module, inputs: Tensor, forwards: Mapping[nn.Module, Callable[..., Tensor]]
) -> tuple[float, Tensor]:
    with ExitStack() as stack:
        for layer, forward in forwards.items():
            stack.enter_context(patch.object(layer, "forward", forward))
        started = time.process_time()
        (gradient,) = torch.autograd.grad(module(inputs).square().sum(), inputs)
        return time.process_time() - started, gradient


def compared(module: nn.Module, shape: tuple[int, ...], forwards: Mapping[nn.Module, Callable[..., Tensor]]) -> dict:
    module.eval().requires_grad_(False)
    inputs = torch.randn(shape, requires_grad=True)
    (_, theirs), (_, ours) = step(module, inputs, {}), step(module, inputs, forwards)
    if not (ours - theirs).norm() <= 1e-3 * theirs.norm():
        raise SystemExit("The gradients disagree.")
    runs = [(step(module, inputs, {})[0], step(module, inputs, forwards)[0]) for _ in range(REPEATS)]
    library, rewritten = map(median, zip(*runs, strict=True))
    return {"library_seconds": library, "rewritten_seconds": rewritten, "ratio": library / rewritten}


def main() -> None:
    torch.manual_seed(0)
    torch.set_num_threads(1)
    head, stage = AttentionPoolLatent(768, num_heads=12), timm.create_model("resnet18", zero_init_last=False).layer4
    cases = {"SigLIP's pooling head": compared(head, (16, 196, 768), quick_poolings(head))}
    for pixels in (32, 64):
        shape = (64, 256, pixels // 16, pixels // 16)
        cases[f"ResNet-18's last stage, {pixels} px"] = compared(stage, shape, quick_convolutions(stage.modules()))
    print(json.dumps(cases, indent=1))
    write_result("speed-forward-passes", {"threads": 1, "cases": cases})


if __name__ == "__main__":
    main()
