"""Which labels the sites hold, for a model whose preprocessing is the backbone's own."""

from collections.abc import Iterable
from dataclasses import dataclass

import pyarrow as pa

from ....domain import schema
from ...federation.federation import Federation
from ...federation.scope import Part
from ...federation.site import Site
from .inputs import as_categories


@dataclass(frozen=True)
class Labels:
    names: frozenset[str]
    private: frozenset[str]
    """The labels that are also a subject's or a record's id."""


def held_labels(federation: Federation, *server_parts: Part, clients: bool = True) -> Labels:
    found = [_labels(federation.server, part) for part in server_parts]
    found += federation.run(_labels).values() if clients else []
    return Labels(*(frozenset().union(*(getattr(labels, side) for labels in found)) for side in ("names", "private")))


def _labels(site: Site, part: Part = Part.RETAINED) -> Labels:
    def read(chunks: Iterable[pa.Table]) -> Labels:
        rows = pa.concat_tables(chunks)
        names = frozenset(as_categories(rows[schema.LABEL]).unique().to_pylist())
        return Labels(names, names & {*rows[schema.SUBJECT].to_pylist(), *rows[schema.ID].to_pylist()})

    return site.derived(part, "labels", read, [schema.LABEL, schema.SUBJECT, schema.ID])
