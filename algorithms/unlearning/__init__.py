"""The unlearning-method seam and the methods."""
