"""Where heavy computation runs."""

import os
from functools import cache
from importlib import import_module

import torch


@cache
def compute_device() -> str:
    """CUDA where this process can see a GPU. An actor that Ray gave none has hidden them from itself."""
    if not torch.cuda.is_available():
        return "cpu"
    # Equal weights need deterministic kernels, and cuBLAS has those only with a fixed workspace.
    os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
    torch.use_deterministic_algorithms(True)
    torch.utils.deterministic.fill_uninitialized_memory = False  # pyright: ignore[reportAttributeAccessIssue]
    torch.backends.cudnn.benchmark = False
    # torch would send some products, in any layer's backward pass, to Triton, which needs a C compiler.
    import_module("torch.backends.python_native").disable_dispatch_keys("CUDA")
    return "cuda"
