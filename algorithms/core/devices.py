"""Where heavy computation runs."""

import torch


def compute_device() -> str:
    """CUDA where this process can see a card. Ray hides the cards from actors that were given no share."""
    return "cuda" if torch.cuda.is_available() else "cpu"
