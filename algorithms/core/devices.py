"""Where heavy computation runs."""

import torch


def compute_device() -> str:
    """CUDA where this process can see a GPU. Ray hides the GPUs from actors that were given none."""
    return "cuda" if torch.cuda.is_available() else "cpu"
