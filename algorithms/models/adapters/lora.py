"""LoRA's factors (Hu et al. 2021): their names, A's seeded values, and PEFT's file format.

A factor is named `<tower>.<path>.lora_A.weight`, where the path is the layer's in the model that PEFT wraps.
"""

import json
import re
from collections.abc import Iterable, Mapping
from functools import lru_cache
from math import prod
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import save_file
from torch import Tensor

from ....domain.keyed import keyed_int
from ...core.streams import keyed_draws

ADAPTER_FOLDER = "adapter"
A = ".lora_A.weight"
B = ".lora_B.weight"


@lru_cache(maxsize=1024)
def seeded_a(seed: int, name: str, shape: tuple[int, ...], variance: float) -> Tensor:
    """Gaussian, from integer draws that are the same on every machine and in every version of torch."""
    draws = keyed_draws(torch.arange(prod(shape)), keyed_int(seed, "lora", name))
    uniform = ((draws >> 11).double() + 0.5) / 2**52
    return (torch.special.ndtri(uniform) * variance**0.5).float().view(shape)


def path_of(name: str) -> str:
    """A layer's or a factor's name without its tower."""
    return name.partition(".")[2]


def peft_settings(paths: Iterable[str], rank: int) -> dict[str, Any]:
    # PEFT reads a list as suffixes, and CLIP's text layers are suffixes of its image layers. A pattern is exact.
    return {"r": rank, "lora_alpha": rank, "target_modules": "|".join(map(re.escape, paths))}


def save_adapter(factors: Mapping[str, Tensor], rank: int, base_model: str | None, folder: Path) -> None:
    """What `PeftModel.save_pretrained` writes, without the seconds that importing PEFT takes."""
    folder.mkdir(parents=True, exist_ok=True)
    tensors = {f"base_model.model.{path_of(name)}": tensor.detach().clone() for name, tensor in factors.items()}
    save_file(tensors, folder / "adapter_model.safetensors", {"format": "pt"})
    paths = [path_of(name).removesuffix(B) for name in factors if name.endswith(B)]
    config = {"peft_type": "LORA", "base_model_name_or_path": base_model, **peft_settings(paths, rank)}
    (folder / "adapter_config.json").write_text(json.dumps(config, indent=2))
