"""The released place of `calibration_half`, which methods from other packages import."""

from ..evaluation.metrics import calibration_half

__all__ = ["calibration_half"]
