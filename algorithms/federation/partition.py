"""Draw the splits and clients that a source lacks. Every draw is keyed by seed and subject."""

from collections.abc import Sequence
from functools import cache

import numpy as np
import pyarrow as pa

from ...domain import schema
from ...domain.errors import InputError
from ...domain.keyed import keyed_int, keyed_unit
from ...domain.manifest import Ingestion
from ...domain.params import Params
from ...domain.schema import SERVER_SPLITS, Split


def placed(records: pa.Table, params: Params) -> pa.Table:
    """The records, which have `id` and `subject`, with `split` and `client` filled in."""
    subjects = records[schema.SUBJECT].to_pylist()
    given = records[schema.SPLIT].to_pylist() if schema.SPLIT in records.schema.names else [None] * len(records)
    splits = draw_splits(subjects, given, params)
    columns = {name: records[name] for name in records.schema.names} | {schema.SPLIT: pa.array(splits, pa.string())}
    if schema.CLIENT not in columns:
        columns[schema.CLIENT] = _held_by(_draw_clients(records, params), splits)
    return pa.table(columns)


def placed_beside(records: pa.Table, stored: pa.Table, ingestion: Ingestion, params: Params) -> pa.Table:
    """Like `placed`, for records that join stored ones. A stored subject keeps what was drawn for it."""
    subjects = records[schema.SUBJECT].to_pylist()
    given = records[schema.SPLIT].to_pylist() if schema.SPLIT in records.schema.names else [None] * len(records)
    old_subjects, old_splits = (stored[name].to_pylist() for name in (schema.SUBJECT, schema.SPLIT))
    trained = {subject for subject, split in zip(old_subjects, old_splits, strict=True) if split == Split.TRAIN}
    kept_apart = {
        subject: split
        for subject, split in zip(old_subjects, old_splits, strict=True)
        if split in ingestion.drawn_splits
    }
    known = kept_apart | dict.fromkeys(trained, Split.TRAIN.value)
    drawn = draw_splits(subjects, [None] * len(records), params)
    splits = [
        split
        if split not in (None, Split.TRAIN)
        else known.get(subject) or (draw if split is None or draw in ingestion.drawn_splits else split)
        for subject, split, draw in zip(subjects, given, drawn, strict=True)
    ]
    columns = {name: records[name] for name in records.schema.names} | {schema.SPLIT: pa.array(splits, pa.string())}
    if schema.CLIENT not in columns:
        homes = {
            subject: home for subject, home in zip(old_subjects, stored[schema.CLIENT].to_pylist(), strict=True) if home
        }
        clients = _draw_clients(records, params)
        if ingestion.reading == 1:
            clients = [homes.get(subject, draw) for subject, draw in zip(subjects, clients, strict=True)]
        columns[schema.CLIENT] = _held_by(clients, splits)
    return pa.table(columns)


def _held_by(clients: Sequence[str], splits: Sequence[str]) -> pa.Array:
    pairs = zip(clients, splits, strict=True)
    return pa.array([None if split in SERVER_SPLITS else client for client, split in pairs], pa.string())


def draw_splits(subjects: Sequence[str], given: Sequence[str | None], params: Params) -> list[str]:
    """A blank may become any split. `train` may become a split that the source has no record of."""
    shares = params.data.splits
    edges = np.cumsum([shares.test, shares.public, shares.holdout])
    order = [split.value for split in (Split.TEST, Split.PUBLIC, Split.HOLDOUT, Split.TRAIN)]
    places = np.searchsorted(edges, [keyed_unit(params.seed, "split", subject) for subject in subjects], "right")
    named = set(given)
    return [
        order[place] if split is None or (split == Split.TRAIN and order[place] not in named) else split
        for split, place in zip(given, places, strict=True)
    ]


def _draw_clients(records: pa.Table, params: Params) -> list[str]:
    settings, subjects = params.federation, records[schema.SUBJECT].to_pylist()
    draws = {subject: keyed_unit(params.seed, "client", subject) for subject in set(subjects)}
    if settings.partition == "iid":
        return [str(int(draws[subject] * settings.clients)) for subject in subjects]
    if schema.LABEL not in records.schema.names:
        raise InputError(
            "federation.partition=dirichlet skews the clients by label, and the data has none. "
            "Name a column with data.columns.label, or use iid."
        )

    @cache
    def edges(label: str | None) -> np.ndarray:
        random = np.random.default_rng(keyed_int(params.seed, "dirichlet", label or ""))
        return random.dirichlet([settings.dirichlet_alpha] * settings.clients).cumsum()[:-1]

    # Each record goes by its own label. If a subject's went by one of them, erasing that one would move the others.
    pairs = zip(subjects, records[schema.LABEL].to_pylist(), strict=True)
    return [str(np.searchsorted(edges(label), draws[subject], "right")) for subject, label in pairs]
