"""Models, federation, unlearning and audits, in PyTorch and NumPy."""
