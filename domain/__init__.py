"""Frozen records and rules. Nothing here imports torch or an outside system."""
