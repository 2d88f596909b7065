"""Stands where a model was, and says why it is gone."""

from pathlib import Path
from typing import NoReturn


def _load_pyfunc(path: str) -> NoReturn:
    raise LookupError(Path(path, "notice.txt").read_text("utf-8"))
