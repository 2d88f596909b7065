"""Which labels the sites hold, for a model whose preprocessing is the backbone's own."""

from collections.abc import Iterable
from dataclasses import dataclass

import pyarrow as pa

from ....domain import schema
from ....domain.params.model import ModelParams
from ....domain.sites import OperationKind
from ...federation.federation import Federation
from ...federation.operations import operation
from ...federation.scope import Part
from ...federation.site import Site
from .feature_statistics import shared_tally
from .inputs import as_categories


@dataclass(frozen=True)
class Labels:
    names: frozenset[str]
    private: frozenset[str]
    """The labels that are also a subject's or a record's id."""


def held_labels(federation: Federation, settings: ModelParams, *server_parts: Part, clients: bool = True) -> Labels:
    found = [_labels(federation.server, part) for part in server_parts]
    found += federation.run(_labels, min_subjects=settings.min_category_subjects).values() if clients else []
    return Labels(*(frozenset().union(*(getattr(labels, side) for labels in found)) for side in ("names", "private")))


@operation(OperationKind.STATISTICS)
def _labels(site: Site, part: Part = Part.RETAINED, min_subjects: int = 1) -> Labels:
    def read(chunks: Iterable[pa.Table]) -> Labels:
        rows = pa.concat_tables(chunks)
        names = frozenset(shared_tally(site, part, as_categories(rows[schema.LABEL]), min_subjects))
        return Labels(names, names & {*rows[schema.SUBJECT].to_pylist(), *rows[schema.ID].to_pylist()})

    site.check_min_subjects(min_subjects)
    return site.derived(part, ("labels", min_subjects), read, [schema.LABEL, schema.SUBJECT, schema.ID])
