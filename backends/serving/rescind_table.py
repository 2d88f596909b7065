"""Score a table or embeddings with NumPy alone, or with torch for a user's own module.

It repeats how Rescind reads cells and makes features. A test holds the two to the same results.
"""

import json
import re
import unicodedata
from collections.abc import Callable
from contextlib import suppress
from datetime import datetime, time
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from safetensors.numpy import load_file

_DAY_FORMS = (
    "%Y/%m/%d",
    "%Y.%m.%d",
    "%d %b %Y",
    "%d %B %Y",
    "%d-%b-%Y",
    "%d-%B-%Y",
    "%b %d, %Y",
    "%B %d, %Y",
    "%b %d %Y",
    "%B %d %Y",
)
_ORDERS = [[f"%{first}{mark}%{second}{mark}%Y" for mark in "-/."] for first, second in ("dm", "md")]


class TableScorer:
    def __init__(self, folder: Path, description: dict[str, Any]) -> None:
        fitted = json.loads((folder / "model.json").read_text("utf-8"))["fitted"]
        self._settings, self._fitted, self._rules = fitted["model"], fitted["preprocessor"], description["table"]
        self._spec, self._names = self._fitted["spec"], description["columns"]
        if "kernel" in fitted:
            self._outputs = _kernel(folder, fitted["kernel"])
        else:
            self._outputs = _exported(folder) if "blueprint" in fitted else self._layers(folder)

    def __call__(self, frame: pd.DataFrame) -> pd.DataFrame:
        outputs, fitted = self._outputs(self._features(frame)).astype(float), self._fitted
        if self._spec.get("has_targets"):
            values = outputs[:, 0] * fitted.get("target_scale", 1) + fitted.get("target_mean", 0)
            return pd.DataFrame({"prediction": values}, frame.index)
        classes = np.array(fitted["classes"], object)
        classes, outputs = classes[pd.notna(classes)], outputs[:, pd.notna(classes)]
        if self._settings["head"] != "ridge":
            outputs = np.exp(outputs - outputs.max(axis=1, keepdims=True))
            outputs /= outputs.sum(axis=1, keepdims=True)
        scores = {f"score_{name}": outputs[:, place] for place, name in enumerate(classes)}
        return pd.DataFrame({"prediction": classes[outputs.argmax(axis=1)], **scores}, frame.index)

    def _features(self, frame: pd.DataFrame) -> np.ndarray:
        if missing := [name for name in self._names.values() if name not in frame]:
            raise ValueError(f"The input lacks columns that the model reads: {', '.join(map(repr, missing))}.")
        spec, fitted = self._spec, self._fitted
        columns: dict[str, Any] = {name: frame[theirs] for name, theirs in self._names.items()}
        if spec["vector"]:
            numbers = self._vectors(columns[spec["vector"]])
        else:
            numbers = np.array([self._numbers(columns[name]) for name in spec["numeric"]]).reshape(-1, len(frame)).T
        is_missing, marks = np.isnan(numbers), []
        marks += [is_missing[:, place] if place is not None else np.zeros(len(frame)) for place in fitted["flagged"]]
        for name, vocabulary in zip(spec["categorical"], fitted["vocabularies"], strict=True):
            cells = np.array(self._cells(columns[name]), object)
            marks += [cells == value for value in vocabulary]
        scaled = np.where(is_missing, 0, (numbers - fitted["means"]) * fitted["gains"])
        indicators = np.array(marks, float).reshape(-1, len(frame)).T / np.sqrt(len(self._names))
        features = np.hstack([scaled, indicators, np.ones((len(frame), 1))])
        if self._settings["clip_norm"] is None:
            return features
        longest = self._settings["clip_norm"] * self._rules["clip_margin"]
        return features * np.minimum(longest / np.linalg.norm(features, axis=1, keepdims=True), 1)

    def _vectors(self, column: pd.Series) -> np.ndarray:
        rows = [np.ravel(json.loads(cell) if isinstance(cell, str) else np.stack(cell)) for cell in column]
        vectors = np.array(rows, np.float32).astype(float)
        if vectors.shape[1:] != (len(self._fitted["means"]),) or not np.isfinite(vectors).all():
            raise ValueError(f"Each {column.name!r} must be a list of {len(self._fitted['means'])} numbers.")
        return (
            vectors
            if self._spec.get("is_raw")
            else vectors / np.linalg.norm(vectors, axis=1, keepdims=True).clip(1e-12)
        )

    def _numbers(self, column: pd.Series) -> list[float]:
        if column.dtype.kind in "iuf" and not np.isinf(values := column.to_numpy(float, na_value=np.nan)).any():
            return values.tolist()
        numbers = []
        for row, cell in enumerate(self._cells(column), 1):
            if cell.lower() not in self._rules["gaps"] and not re.match(self._rules["number"], cell):
                raise ValueError(
                    f"Column {column.name!r} holds numbers, but its value in row {row} is not a usable one."
                )
            numbers.append(np.nan if cell.lower() in self._rules["gaps"] else float(cell))
        return numbers

    def _cells(self, column: pd.Series) -> list[str]:
        cells = _with_iso_days([unicodedata.normalize("NFC", _text(value).strip()) for value in column], column.name)
        if self._rules["reading"] == 1:
            return cells
        cells = [re.sub(self._rules["amount"], r"\1\2", cell).replace("\u00a0", " ") for cell in cells]
        return [cell.lower() if cell.lower() in ("true", "false") else cell for cell in cells]

    def _layers(self, folder: Path) -> Callable[[np.ndarray], np.ndarray]:
        tensors = load_file(folder / "weights.safetensors")
        is_smooth = self._settings["activation"] == "smelu"

        def outputs(features: np.ndarray) -> np.ndarray:
            hidden = features @ tensors.get("weight", tensors.get("0.weight", np.empty(0))).T
            for layer in range(1, (len(tensors) + 1) // 2):
                active = np.where(hidden < 1, (hidden + 1).clip(0) ** 2 / 4, hidden) if is_smooth else hidden.clip(0)
                hidden = active @ tensors[f"{layer}.weight"].T + tensors[f"{layer}.bias"]
            return hidden

        return outputs


def _kernel(folder: Path, kernel: dict[str, Any]) -> Callable[[np.ndarray], np.ndarray]:
    basis, weight = load_file(folder / "kernel.safetensors"), load_file(folder / "weights.safetensors")["weight"]
    (one, limit), waves = basis["grid"], basis["waves"]

    def logits(features: np.ndarray) -> np.ndarray:
        inputs = np.rint(features[:, :-1] * one).clip(-limit, limit)
        steps = np.where(inputs[:, basis["places"]] > basis["levels"], one / 2, -one / 2)
        random = waves[np.floor(inputs @ basis["frequencies"]).astype(np.int64) % len(waves)].reshape(len(inputs), -1)
        outputs = np.hstack([inputs, np.full((len(inputs), 1), one), steps, random]) @ (weight * basis["gains"]).T
        return outputs * kernel["temperature"] + kernel["bias"] * (np.arange(len(weight)) == len(weight) - 1)

    return lambda features: np.vstack([logits(rows) for rows in np.array_split(features, len(features) // 1024 + 1)])


def _exported(folder: Path) -> Callable[[np.ndarray], np.ndarray]:
    import torch

    module = torch.export.load(folder / "module.pt2").module()
    return lambda features: module(torch.from_numpy(features).float()).detach().numpy()


def _text(value: Any) -> str:
    if pd.isna(value):
        return ""
    if isinstance(value, float) and abs(value) < 1e38 and value == int(value):
        return str(int(value))
    return value.date().isoformat() if isinstance(value, datetime) and value.time() == time() else str(value)


def _with_iso_days(cells: list[str], name: Any) -> list[str]:
    dated = {cell for cell in cells if re.search(r"^\d{4}[/.]|[-/., ]\d{4}$", cell)}
    day_first, month_first = (_days(dated, (*_DAY_FORMS, *forms)) for forms in _ORDERS)
    fitting = [days for days in (day_first, month_first) if days.keys() == day_first.keys() | month_first.keys()]
    if not fitting or fitting[0] != fitting[-1]:
        raise ValueError(f"The dates of {name!r} do not show whether the day or the month comes first. Use YYYY-MM-DD.")
    return [fitting[0].get(cell, cell) for cell in cells]


def _days(cells: set[str], forms: tuple[str, ...]) -> dict[str, str]:
    days = {}
    for cell in cells:
        for form in forms:
            with suppress(ValueError):
                days[cell] = datetime.strptime(cell, form).date().isoformat()
    return days
