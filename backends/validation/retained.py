"""What must hold of the data after an erasure: the requested records are absent, and nothing else is."""

from collections.abc import Collection, Mapping, Sequence

import pandas as pd
import pyarrow as pa

from ...domain.requests import RequestKind, Selector
from ...domain.schema import IDENTIFYING_COLUMN, pseudonym_column
from ..sites import Retained
from ..sources.columns import pc
from ..sources.source import Numbered
from .suites import Check, expect, holds, run_suite

_RECORD = pseudonym_column(RequestKind.RECORD)


def validate_retained(shards: Sequence[Retained], selectors: Collection[Selector]) -> list[str]:
    """Returns the removed records' pseudonyms. Selects on its own, so an error in the deletion cannot hide."""
    wanted = {kind: pa.array([one.key for one in selectors if one.kind is kind], pa.string()) for kind in RequestKind}
    # A file that is the stored one has lost and gained nothing, so it matters only if it holds a requested record.
    shards = [shard for shard in shards if not shard.is_untouched or _holds_any(shard.before, wanted)] or shards[:1]
    before, after = (pa.concat_tables([getattr(shard, side) for shard in shards]) for side in ("before", "after"))
    kept, by_keyword = pc.is_in(before[_RECORD], after[_RECORD]).to_numpy(), before["keyword"].to_numpy()
    facts, requested = {"keyword": ~(kept & by_keyword)}, by_keyword
    checks = [holds("keyword", "Column 'captions': a requested keyword is still held by {rows}.")]
    for kind, column in IDENTIFYING_COLUMN.items():
        picked = pc.is_in(before[pseudonym_column(kind)], wanted[kind]).to_numpy()
        facts[column], requested = ~(kept & picked), requested | picked
        checks.append(holds(column, f"Column {column!r}: a requested {kind} is still held in {{rows}}."))
    checks += [
        holds("spared", "Column 'id': no request names {rows}, but the retained data lacks them."),
        Check(
            expect.ExpectColumnSumToBeBetween(column="kept", min_value=len(after), max_value=len(after)),
            "Column 'id': the retained data has records that were not stored before, or has one twice.",
        ),
    ]
    frame = pd.DataFrame({**facts, "spared": kept | requested, "kept": kept.astype(int)})
    run_suite("retained", frame, checks, Numbered("record", pc.utf8_slice_codeunits(before[_RECORD], 0, 12)))
    return sorted(before[_RECORD].filter(~kept).to_pylist())


def _holds_any(keys: pa.Table, wanted: Mapping[RequestKind, pa.Array]) -> bool:
    picks = (pc.is_in(keys[pseudonym_column(kind)], values) for kind, values in wanted.items() if len(values))
    return any(pc.any(picked).as_py() for picked in (keys["keyword"], *picks))
