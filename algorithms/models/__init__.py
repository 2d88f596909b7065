"""The learning-task seam and the models behind it."""
