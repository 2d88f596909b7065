"""Writing a benchmark's figures down, with the machine that gave them."""

import json
import os
import platform
import re
from collections.abc import Mapping
from importlib.metadata import version
from pathlib import Path
from typing import Any

RESULTS = Path(__file__).parent / "results"
PLOTS = Path(__file__).parents[1] / "docs" / "images"


def write_result(name: str, result: Mapping[str, Any], out: Path | None = None, **machine: Any) -> None:
    """To `out`, or else to results/NAME.json. `machine` adds to what is recorded of it."""

    def rounded(text: str) -> float:
        return float(f"{float(text):.5g}")

    values = json.loads(json.dumps({"format": 1, "machine": _machine() | machine, **result}), parse_float=rounded)
    (out or RESULTS / f"{name}.json").write_text(json.dumps(values) + "\n")


def _machine() -> dict[str, Any]:
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    return {
        "processor": model[1] if model else platform.machine(),
        "cores": len(os.sched_getaffinity(0)),
        "python": platform.python_version(),
        "torch": version("torch"),
    }
