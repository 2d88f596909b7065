"""The tables of docs/benchmarks/orthograd.md. `python -m benchmarks.uis.tables` prints them from the stored result."""

import json
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import pandas as pd

from benchmarks.recording import RESULTS

RESULT = "cifar10-uis"
CONTEXT = "all"
"""The retained set of rows that are there for context."""


def tables(runs: Sequence[Mapping[str, Any]]) -> str:
    """Means over the seeds. A cell in which a run failed is `nan`."""
    parts = []
    for request, rows in pd.DataFrame(runs).groupby("request", sort=False):
        compared, context = rows[rows.retained != CONTEXT], rows[rows.retained == CONTEXT]
        best = compared.groupby(["retained", "method"]).uis.mean().groupby("retained").min()
        header = ["Method", *compared.retained.unique()]
        scores, accuracies = [], []
        for method, own in compared.groupby("method", sort=False):
            cells = list(own.groupby("retained", sort=False))
            scores.append([method, *(_score(cell, best[kept]) for kept, cell in cells)])
            accuracies.append([method, *(_accuracies(cell) for _, cell in cells)])
        beside = [[name, _score(cell), _accuracies(cell)] for name, cell in context.groupby("method", sort=False)]
        parts += [request, _table(header, scores), _table(header, accuracies)]
        parts.append(_table(["Model", "UIS", "Test / forget"], beside))
    return "\n\n".join(parts)


def _score(cell: pd.DataFrame, best: float | None = None) -> str:
    text = f"{cell.uis.mean(skipna=False):.3f} ± {cell.uis.std():.3f}"
    is_best = best is not None and text.startswith(f"{best:.3f}")
    return (f"**{text}**" if is_best else text) + "†" * int(cell.target_met.eq(False).sum())


def _accuracies(cell: pd.DataFrame) -> str:
    return f"{100 * cell.test.mean():.1f} / {100 * cell.forget.mean():.1f}"


def _table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in [header, ["---"] * len(header), *rows])


if __name__ == "__main__":
    print(tables(json.loads((RESULTS / f"{RESULT}.json").read_text())["runs"]))
