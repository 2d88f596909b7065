"""Predict with a version of the workspace's model."""

from pathlib import Path

import pyarrow as pa

from ..backends.params_file import read_params
from ..backends.predictor import Predictor
from ..backends.sources import Notation, as_text, find_column, read_source
from ..backends.workspace import Workspace
from ..domain import schema
from ..domain.errors import InputError
from .services import Folder


def predict(folder: Folder, data: Folder, version: int | None = None, encoding: str | None = None) -> pa.Table:
    """`id`, then the model's outputs. Without an id column, rows are numbered from 1. Nothing is stored."""
    predictor = load_predictor(folder, version)
    id_name = predictor.columns[schema.ID]
    notation = Notation(encoding, read_params(Workspace.open(folder).params_file).data.decimal_mark)
    texts = [predictor.columns[schema.CAPTIONS], predictor.columns[schema.TEXT]]
    texts += [theirs for name, theirs in predictor.source_names.items() if name.startswith(schema.TEXT_PREFIX)]
    expected = [id_name, *predictor.source_names.values()]
    source = read_source(Path(data), expected, ids=[id_name], texts=texts, notation=notation)
    found = find_column(source.table, id_name)
    ids = as_text(source.table[found]) if found else pa.array(map(str, range(1, len(source.table) + 1)))
    return predictor.predict(source).add_column(0, schema.ID, ids)


def load_predictor(folder: Folder, version: int | None = None) -> Predictor:
    """Load a version, by default the champion."""
    workspace = Workspace.open(folder)
    chosen = workspace.ledger.snapshot().champion if version is None else workspace.ledger.version(version)
    if chosen is None:
        raise InputError("There is no model yet. Run `rescind train` first.")
    if not chosen.status.has_weights:
        raise InputError(f"Version {chosen.number} is {chosen.status}, and its weights are deleted.")
    return Predictor.load(workspace.model_folder(chosen.token))
