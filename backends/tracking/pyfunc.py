"""The loader that `mlflow.pyfunc.load_model` calls. Registered models name this module, so it never moves."""

from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa

from ..predictor import Predictor
from ..sources.columns import value_text
from ..sources.source import Numbered, Source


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
    try:
        return pa.array(column)
    except (pa.ArrowInvalid, pa.ArrowTypeError):
        # pandas mixes numbers and text in a column of codes.
        return pa.array([value_text(value) for value in column], pa.string())


def _load_pyfunc(path: str) -> _Pyfunc:
    return _Pyfunc(Predictor.load(Path(path)))
