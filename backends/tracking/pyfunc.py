"""Predict from a data frame, for MLflow. Registered models name this module, so it never moves."""

import re
from base64 import b64decode
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa

from ...algorithms.models.classify.factory import Factory
from ..predictor import Predictor
from ..sources.columns import value_text
from ..sources.source import Numbered, Source

_DATA_URL = re.compile(r"data:(image|audio)/[\w.+-]+;base64,")


class _Pyfunc:
    def __init__(self, predictor: Predictor) -> None:
        self.predictor = predictor

    def predict(self, model_input: Any, params: dict[str, Any] | None = None) -> pd.DataFrame:
        """Takes a data frame with the source's column names, or whatever pandas makes one from."""
        frame = pd.DataFrame(model_input)
        table = pa.table({str(name): _as_array(column) for name, column in frame.items()})
        source = Source(table, Numbered.counting("row", len(table)), Path.cwd())
        return self.predictor.predict(source).to_pandas().set_index(frame.index)


def _as_array(column: pd.Series) -> pa.Array:
    # JSON has no bytes, so a server gets images and clips as data URLs.
    if len(column) and all(isinstance(cell, str) and _DATA_URL.match(cell) for cell in column):
        return pa.array([b64decode(cell.partition(",")[2]) for cell in column])
    try:
        return pa.array(column)
    except (pa.ArrowInvalid, pa.ArrowTypeError):
        # pandas mixes numbers and text in a column of codes.
        return pa.array([value_text(value) for value in column], pa.string())


def _load_pyfunc(path: str) -> _Pyfunc:
    return _Pyfunc(Predictor.load(Path(path)))


def served(folder: Path) -> _Pyfunc:
    """Like `_load_pyfunc`, with the exported program in place of a user's own code."""
    predictor = Predictor.load(folder)
    if isinstance(head := getattr(predictor.model.task, "head", None), Factory):
        head.use_exported(folder)
    return _Pyfunc(predictor)
