"""The tables, as a user would give them, and default gradient boosting on the same rows."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa
from sklearn.datasets import load_digits
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor

from benchmarks.common import params_of, read_data
from rescind.backends.sources import Source
from rescind.backends.sources.roles import as_records
from rescind.domain.params import Params

CODES = ["admission_type_id", "discharge_disposition_id", "admission_source_id"]
_MOST_CATEGORIES = 254


@dataclass(frozen=True)
class Table:
    read: Callable[[], pd.DataFrame]
    """With the columns id and label, and perhaps subject and client."""
    metric: str
    settings: dict[str, Any] = field(default_factory=dict)

    def params(self, seed: int, **settings: Any) -> Params:
        task = "regress" if self.metric == "r2" else "classify"
        return params_of({"seed": seed, "task": task, "model.head": "kernel", **self.settings, **settings})


def records_of(frame: pd.DataFrame, params: Params) -> pa.Table:
    return as_records(Source(pa.Table.from_pandas(frame, preserve_index=False), (), Path()), params)[0].table


def boosting_inputs(frame: pd.DataFrame, training: pd.Series) -> pd.DataFrame:
    inputs = frame.drop(columns=["id", "subject", "client", "label"], errors="ignore")
    for name in (name for name in inputs if name in CODES or inputs[name].dtype.kind not in "iuf"):
        common = inputs[name][training].value_counts().index[:_MOST_CATEGORIES]
        inputs[name] = inputs[name].where(inputs[name].isin(common)).astype("category")
    return inputs


def boosting(table: Table, seed: int) -> Any:
    return (HistGradientBoostingRegressor if table.metric == "r2" else HistGradientBoostingClassifier)(
        random_state=seed
    )


def _named(file: str, drop: list[str], **roles: str) -> pd.DataFrame:
    return read_data(file).to_pandas().drop(columns=drop).rename(columns={name: role for role, name in roles.items()})


def _digits() -> pd.DataFrame:
    digits: Any = load_digits(as_frame=True)
    return digits.frame.rename(columns={"target": "label"}).reset_index(names="id")


def _readmissions() -> pd.DataFrame:
    stays = _named("diabetes130.parquet", [], id="encounter_id", subject="patient_nbr", label="readmitted")
    return stays.assign(label=(stays.label != "NO").map({True: "yes", False: "no"}))


TABLES = {
    "letters": Table(lambda: _named("letters.parquet", ["split"], id="glyph_id", label="letter"), "accuracy"),
    "digits": Table(_digits, "accuracy"),
    "har": Table(lambda: _named("har.parquet", ["signal"], id="window_id", label="activity"), "accuracy"),
    "heart4": Table(lambda: _named("heart4.parquet", [], id="patient", client="hospital", label="disease"), "auroc"),
    "diabetes130": Table(_readmissions, "auroc", {"data.categorical": CODES}),
    "parkinsons": Table(
        lambda: _named("parkinsons.parquet", ["subject", "motor_UPDRS"], id="recording_id", label="total_UPDRS"), "r2"
    ),
    "length of stay": Table(
        lambda: _named(
            "diabetes130.parquet", ["readmitted"], id="encounter_id", subject="patient_nbr", label="time_in_hospital"
        ),
        "r2",
        {"data.categorical": CODES},
    ),
}
