"""EASE-style unlearning, after arXiv 2605.00733. docs/ease.md says what is the paper's and what is reconstructed."""
