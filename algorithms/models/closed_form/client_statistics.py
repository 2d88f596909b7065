"""Each client's counts and moments, which the server keeps so that it can refit the preprocessing without asking."""

import pyarrow as pa
import torch

from ....domain.keyed import digest_of
from ....domain.params import Params
from ...core.state_store import Entry, StateStore, client_key
from ...federation.federation import Federation
from ...federation.scope import Part
from ..classify.feature_statistics import FeatureStatistics, collect_statistics
from ..classify.inputs import InputSpec, columns_with_words, infer_schema
from ..classify.supervised import public_statistics, public_text_columns
from .solver import STATISTICS

_FOLDER = f"{STATISTICS}/clients"
_ARRAYS = ("present", "means", "squares")


def current_statistics(
    federation: Federation, params: Params, state_store: StateStore
) -> tuple[InputSpec, FeatureStatistics]:
    """Of the retained records. Only clients whose records have changed are asked, unless a column's type has."""
    columns = federation.server.columns
    if params.model.fit_on == "public":
        spec = InputSpec.of(params, columns, [public_text_columns(federation)])
        return spec, public_statistics(federation, spec)
    entries = {name: f"{_FOLDER}/{client_key(name)}" for name in federation.clients()}
    for departed in set(stored := state_store.names(_FOLDER)) - set(entries.values()):
        state_store.remove(departed)
    kept = {name: state_store.get(entry) for name, entry in entries.items() if entry in stored}
    kept = {name: one for name, one in kept.items() if one.about["records"] == federation.counts[name][Part.RETAINED]}

    known = {column for entry in kept.values() for column in entry.about["text_columns"]}
    changed = [name for name in entries if name not in kept]
    # Where rare names are left out, the kept tallies do not show every column that has words.
    asked = changed if params.model.min_category_subjects == 1 else entries
    spec = InputSpec.of(params, columns, [known, *federation.run(infer_schema, asked, known=known).values()])
    digest = digest_of(spec.to_json())
    found = {name: _from_entry(entry) for name, entry in kept.items() if entry.about["spec"] == digest}
    for name, statistics in federation.run(
        collect_statistics, [name for name in entries if name not in found], spec=spec
    ).items():
        found[name] = statistics
        tallies = zip(spec.categorical, statistics.categories, strict=True)
        text = columns_with_words({column: pa.array(list(tally), pa.string()) for column, tally in tallies})
        arrays = {key: torch.tensor(getattr(statistics, key)) for key in _ARRAYS}
        others = {key: value for key, value in vars(statistics).items() if key not in _ARRAYS}
        state_store.put(entries[name], arrays, spec=digest, text_columns=text, **others)
    return spec, FeatureStatistics.merged([found[name] for name in entries])


def _from_entry(entry: Entry) -> FeatureStatistics:
    others = {key: value for key, value in entry.about.items() if key not in ("spec", "text_columns")}
    return FeatureStatistics(**{key: entry.tensors[key].numpy() for key in _ARRAYS}, **others)
