"""A saved model that predicts from a user's own columns."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa

from ..algorithms.core.model import Model
from ..domain import schema
from ..domain.errors import InputError
from ..domain.formats import refuse_newer
from ..domain.manifest import READING
from .sources import Source, find_column
from .sources.roles import read_column
from .validation.media import check_media

_COLUMNS_FILE = "columns.json"
_FORMAT_VERSION = 1
_MEDIA = (schema.IMAGE, schema.AUDIO)


@dataclass(frozen=True)
class Predictor:
    model: Model
    columns: Mapping[str, str]
    """The source's name for each role."""
    reading: int = READING
    """The rules by which the cells of its training data were read."""

    def save(self, folder: Path) -> None:
        self.model.save(folder)
        (folder / _COLUMNS_FILE).write_text(
            json.dumps({"format": _FORMAT_VERSION, "columns": self.columns, "reading": self.reading})
        )

    @classmethod
    def load(cls, folder: Path) -> "Predictor":
        stored = json.loads((folder / _COLUMNS_FILE).read_text())
        refuse_newer(str(folder / _COLUMNS_FILE), stored["format"], _FORMAT_VERSION)
        return cls(Model.load(folder), stored["columns"], stored.get("reading", 1))

    @property
    def source_names(self) -> dict[str, str]:
        """The source's name for each shard column that the model can read."""
        readable = self.model.task.input_columns
        return {name: self.columns.get(name, schema.source_name(name)) for name in readable}

    def predict(self, source: Source) -> pa.Table:
        found = {name: find_column(source.table, theirs) for name, theirs in self.source_names.items()}
        # A lone file or a folder has no header, so its column has the default name.
        found |= {name: find_column(source.table, name) for name in _MEDIA if name in found and not found[name]}
        rows = {
            name: read_column(source, theirs, name, reading=self.reading) for name, theirs in found.items() if theirs
        }
        if not rows:
            wanted = ", ".join(map(repr, self.source_names.values()))
            raise InputError(f"The input has none of the columns that the model reads: {wanted}.")
        try:
            return pa.table(self.model.task.predict(self.model.weights, pa.table(rows)))
        except InputError:
            for name in rows.keys() & _MEDIA:
                check_media(source, name, rows[name])
            raise
