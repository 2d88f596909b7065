"""Draw the splits and clients that a source lacks. Every draw is keyed by seed and subject."""

from collections.abc import Sequence
from functools import cache

import numpy as np
import pyarrow as pa

from ...domain import schema
from ...domain.errors import InputError
from ...domain.keyed import keyed_int, keyed_unit
from ...domain.params import Params
from ...domain.schema import SERVER_SPLITS, Split


def placed(records: pa.Table, params: Params) -> pa.Table:
    """The records, which have `id` and `subject`, with `split` and `client` filled in."""
    subjects = records[schema.SUBJECT].to_pylist()
    given = records[schema.SPLIT].to_pylist() if schema.SPLIT in records.schema.names else [None] * len(records)
    splits = draw_splits(subjects, given, params)
    columns = {name: records[name] for name in records.schema.names} | {schema.SPLIT: pa.array(splits, pa.string())}
    if schema.CLIENT not in columns:
        clients = _draw_clients(records, params)
        held = [None if split in SERVER_SPLITS else client for client, split in zip(clients, splits, strict=True)]
        columns[schema.CLIENT] = pa.array(held, pa.string())
    return pa.table(columns)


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

    # A subject stays together, and goes by the label of its first record.
    last_first = records.select([schema.ID, schema.SUBJECT, schema.LABEL]).sort_by([(schema.ID, "descending")])
    labels = dict(zip(last_first[schema.SUBJECT].to_pylist(), last_first[schema.LABEL].to_pylist(), strict=True))
    return [str(np.searchsorted(edges(labels[subject]), draws[subject], "right")) for subject in subjects]
