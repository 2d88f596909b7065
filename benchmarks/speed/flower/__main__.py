"""Runs in Flower's environment: `python -m benchmarks.speed.flower FOLDER`. `beside_flower` fills the folder."""

import os
import sys
import tempfile
from pathlib import Path

with tempfile.TemporaryDirectory(prefix="flower-", ignore_cleanup_errors=True) as home:
    # As in backends/ray/runtime.py, and before either library is imported: Ray and Flower stay on loopback.
    Path(home, "ray_bootstrap_config.yaml").write_text("{}")
    os.environ.update(
        HOME=home,
        FLWR_DISABLE_UPDATE_CHECK="1",
        FLWR_TELEMETRY_ENABLED="0",
        RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0",
        RAY_USAGE_STATS_ENABLED="0",
        RAY_USAGE_STATS_REPORT_URL="",
    )
    from .server import simulate

    simulate(Path(sys.argv[1]), Path(home))
