"""FedRemoval, the removal step of F2L2 (arXiv 2306.02216). docs/methods/f2l2.md has the bounds and their proofs."""

from .method import FedRemoval

__all__ = ["FedRemoval"]
