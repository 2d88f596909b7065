"""The length of the clients' precomputed embeddings."""

from ....domain.errors import InputError
from ....domain.sites import OperationKind
from ...federation.federation import Federation
from ...federation.operations import operation
from ...federation.scope import Part
from ...federation.site import Site
from .columns import EMBEDDING_COLUMNS, read_items, required_column


def embedding_width(federation: Federation) -> int:
    widths = sorted({width for pair in federation.run(_widths).values() for width in pair})
    if not widths:
        raise InputError("No client has records to train on. Give some records the split `train`.")
    if len(widths) > 1:
        raise InputError(f"The embeddings have different lengths: {widths}. Use one model for every image and caption.")
    return widths[0]


@operation(OperationKind.STATISTICS)
def _widths(site: Site) -> list[int]:
    first_row = next(site.chunks(Part.RETAINED)).slice(0, 1)
    names = [required_column((name,), site.columns) for name in EMBEDDING_COLUMNS.values()]
    return [read_items(first_row, name).values.shape[1] for name in names]
