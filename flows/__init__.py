"""Prefect flows, each a short list of steps. They are the Python API too: call them as plain functions."""

# Switches telemetry off before any module here imports Prefect.
from .. import backends  # noqa: F401
