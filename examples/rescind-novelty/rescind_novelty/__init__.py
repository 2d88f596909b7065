"""A task from outside Rescind: score how unusual a row of numbers is. It needs no label."""

from collections.abc import Iterator
from typing import Any

from rescind.domain.schema import FEATURE_PREFIX, source_name
from rescind.domain.task_kinds import TaskKind


def errors(records: Any) -> Iterator[str]:
    import pandas as pd  # here, since every command loads this module

    for name in (name for name in records.column_names if name.startswith(FEATURE_PREFIX)):
        if pd.to_numeric(records[name].to_pandas(), errors="coerce").isna().any():
            yield f"novelty needs a number in every cell of {source_name(name)!r}."


NOVELTY = TaskKind(
    "novelty",
    "rescind_novelty.model:Novelty",
    reads_tables=True,
    validate=errors,
    metrics=("fit",),
    requirements=("rescind-novelty",),
)
