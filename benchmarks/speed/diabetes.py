"""The set-up of examples/diabetes130.py, which cannot be imported: an installed package has the name `examples`."""

from pathlib import Path
from runpy import run_path
from typing import Any

SETTINGS: dict[str, Any] = run_path(str(Path(__file__).parents[2] / "examples" / "diabetes130.py"))["SETTINGS"]
