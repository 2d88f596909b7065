"""Many batches of requests against one workspace, each filed while the batch before it is being erased."""

import random
import statistics
import time
from functools import partial
from pathlib import Path
from typing import Any

from benchmarks.reliability.bench import Bench, Target, file, in_process
from benchmarks.reliability.faults import Moment, erase_until
from rescind.backends.workspace import Workspace

_AFTER_RESOLVING = Moment("boundary", 2)


def soak(bench: Bench, requests: int, batches: int, seed: int) -> dict[str, Any]:
    targets, root = _targets(bench, requests, seed), bench.trained("soaked")
    ends = [requests * number // batches for number in range(1, batches + 1)]
    file(root, targets[: ends[0]])
    seconds = []
    for end, next_end in zip(ends, [*ends[1:], requests], strict=True):
        started = time.perf_counter()
        in_process(partial(erase_until, root, _AFTER_RESOLVING, partial(file, root, targets[end:next_end])))
        seconds.append(time.perf_counter() - started)
        assert in_process(partial(_states, root)) == ["closed"] * end + ["open"] * (next_end - end)
    fresh = in_process(partial(bench.scores, bench.trained("fresh", targets)))
    fifth = max(1, batches // 5)
    return {
        "method": bench.method,
        "records": len(bench.rows),
        "requests": requests,
        "batches": batches,
        "records_erased": len(bench.picked(targets)),
        "difference": in_process(partial(bench.check_finished, root, targets, batches + 1, fresh)),
        "last_fifth_to_first_fifth": statistics.median(seconds[-fifth:]) / statistics.median(seconds[:fifth]),
    }


def _targets(bench: Bench, count: int, seed: int) -> list[Target]:
    """Subjects, single records, and at last a client, so that each still matches a record when its turn comes."""
    rows = bench.rows[bench.rows.split == "train"].drop_duplicates("subject").sample(count - 1, random_state=seed)
    draw = random.Random(seed)
    chosen = [("subject", row.subject) if draw.random() < 0.7 else ("record", row.id) for row in rows.itertuples()]
    return [*chosen, ("client", "client-3")]


def _states(root: Path) -> list[str]:
    return [str(request.state) for request in Workspace.open(root).ledger.requests()]
