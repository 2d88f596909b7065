"""Prefect tasks: one step each, joining algorithms to backends."""

# Switches telemetry off before any module here imports Prefect.
from .. import backends  # noqa: F401
