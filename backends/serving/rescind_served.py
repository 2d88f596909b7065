"""The loader of a registered model. It answers which version it is, and hands everything else to a scorer."""

import json
import sys
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import pandas as pd


class Served:
    def __init__(self, folder: Path) -> None:
        self.description = json.loads((folder / "serving.json").read_text("utf-8"))
        if "table" in self.description:
            self._score = import_module("rescind_table").TableScorer(folder, self.description)
            return
        if "rescind" not in sys.modules and find_spec("rescind") is None:
            sys.path.append(str(folder / "rescind.zip"))
        self._score = import_module("rescind.backends.tracking.pyfunc").served(folder).predict

    def predict(self, model_input: Any, params: dict[str, Any] | None = None) -> pd.DataFrame:
        if (params or {}).get("about"):
            return pd.DataFrame([self.description["about"]])
        return self._score(pd.DataFrame(model_input))


def _load_pyfunc(path: str) -> Served:
    # MLflow's server cannot read a CSV body for columns of any type. Read as text, a code such as 007 survives too.
    if server := sys.modules.get("mlflow.pyfunc.scoring_server"):
        vars(server)["parse_csv_input"] = lambda csv_input, **_: pd.read_csv(
            csv_input, dtype=str, keep_default_na=False
        )
    return Served(Path(path))
