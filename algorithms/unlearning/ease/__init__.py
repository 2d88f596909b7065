"""EASE-style unlearning, after arXiv 2605.00733. docs/methods/ease.md says which parts are reconstructed."""
