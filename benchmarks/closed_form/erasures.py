"""What an exact erasure from a kernel head costs, and that many in a row leave no trace."""

import shutil
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import fmean, median
from tempfile import TemporaryDirectory, mkdtemp
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from benchmarks.closed_form.tables import TABLES, boosting, boosting_inputs, records_of
from benchmarks.common import federate, selectors
from benchmarks.speed.stopwatch import timed
from rescind.algorithms.core.model import Model
from rescind.algorithms.core.state_store import StateStore
from rescind.algorithms.federation.federation import Federation
from rescind.algorithms.federation.partition import placed
from rescind.algorithms.federation.pool import LocalPool
from rescind.algorithms.federation.scope import Scope
from rescind.algorithms.federation.shards import Shards
from rescind.algorithms.federation.site import client_sites, server_site
from rescind.algorithms.training import train
from rescind.algorithms.unlearning.apply import Applied, apply
from rescind.algorithms.unlearning.method import Erasure
from rescind.algorithms.unlearning.registry import configured, hooks_for
from rescind.domain.params import Params

PEOPLE, ERASURES = 20, 200


@dataclass(frozen=True)
class Solved:
    folder: Path
    params: Params
    model: Model

    @classmethod
    def of(cls, records: pa.Table, params: Params, parent: str) -> "Solved":
        federation = federate(records, params, (folder := Path(mkdtemp(dir=parent))) / "shards")[0]
        return cls(folder, params, train(federation, params, StateStore(folder / "state"), hooks_for(params)))

    def erased(self, method: str, scope: Scope, state: StateStore) -> tuple[Applied, float, bool]:
        """With the CPU seconds of the method and its check, and whether it asked more than the forget clients.

        The sites have read nothing but their keys, as at the start of `rescind erase`.
        """
        shards = Shards.open(self.folder / "shards")
        federation = Federation.open(LocalPool(client_sites(shards)), server_site(shards), scope)
        erasure = Erasure(federation, self.model, self.params, state, hooks_for(self.params))
        applied, seconds = timed(lambda: apply(configured(method, self.params), erasure))
        return applied, seconds, not applied.contacted <= set(federation.forget_clients())


def one_person(rows: int, seed: int) -> dict[str, Any]:
    """From diabetes130, which is repeated under new ids to reach the size. The people are drawn from all splits."""
    table, stays = TABLES["diabetes130"], TABLES["diabetes130"].read()
    copies = (stays.assign(subject=stays.subject + copy * 10**9) for copy in range(rows // len(stays) + 1))
    frame = pd.concat(copies, ignore_index=True)[:rows].assign(id=range(rows))
    records = placed(records_of(frame, params := table.params(seed, **{"federation.clients": 100})), params)
    people = np.random.default_rng(seed).choice(frame.subject.unique(), PEOPLE, replace=False).astype(str)
    training = pd.Series(records["split"].to_pylist()) == "train"
    trained_on = set(frame.subject[training].astype(str))
    with TemporaryDirectory() as parent:
        solved = Solved.of(records, params, parent)

        def erased(method: str, person: str) -> tuple[Applied, float, bool]:
            with TemporaryDirectory(dir=parent) as folder:
                state = StateStore(solved.folder / "state").copy_to(Path(folder, "state"))
                return solved.erased(method, Scope(forget=selectors("subject", [person])), state)

        runs = {person: erased("exact", person) for person in people}
        first = next(person for person in people if person in trained_on)
        retrained, retraining, _ = erased("retrain", first)
        stored = StateStore(solved.folder / "state").size()
    if retrained.outcome.model.digest != runs[first][0].outcome.model.digest:
        raise SystemExit("exact and retrain disagree.")
    inputs = boosting_inputs(frame, training)[training]
    seconds = {
        "exact, median of those trained on": median(run[1] for person, run in runs.items() if person in trained_on),
        "exact, mean of all": fmean(run[1] for run in runs.values()),
        "retrain": retraining,
        "boosting's refit": timed(lambda: boosting(table, seed).fit(inputs, frame.label[training]))[1],
    }
    return {"people": PEOPLE, "slow": sum(run[2] for run in runs.values()), "cpu_seconds": seconds, "stored": stored}


def in_a_row(seed: int) -> dict[str, Any]:
    """From letters on 20 clients. After each tenth, the model is held against one from a source without the rows."""
    table, random = TABLES["letters"], np.random.default_rng(seed)
    source = records_of(table.read(), params := table.params(seed, **{"federation.clients": 20}))
    keys = placed(source, params).select(["subject", "client", "label", "split"]).to_pandas()
    kinds: Sequence[str] = random.permutation(["client"] * 4 + ["class"] * 2 + ["subject"] * (ERASURES - 6)).tolist()
    asked, slow, equal, scope = Counter[str](), Counter[str](), 0, Scope()
    with TemporaryDirectory() as parent:
        solved = Solved.of(source, params, parent)
        for step, kind in enumerate(kinds, 1):
            column = "label" if kind == "class" else kind
            row = keys[keys[column].notna()].sample(random_state=random).iloc[0]
            keys, scope = (
                keys[keys[column] != row[column]],
                Scope(scope.absent | scope.forget, selectors(kind, [row[column]])),
            )
            applied, _, was_slow = solved.erased("exact", scope, StateStore(solved.folder / "state"))
            solved, name = (
                replace(solved, model=applied.outcome.model),
                f"{row.split} subject" if kind == "subject" else kind,
            )
            asked[name] += 1
            slow[name] += was_slow
            if step % 10 == 0:
                fresh = Solved.of(source.take(keys.index.to_numpy()), params, parent)
                equal += fresh.model.digest == solved.model.digest
                shutil.rmtree(fresh.folder)
    return {"erasures": asked, "slow": slow, "compared": ERASURES // 10, "equal bit for bit": equal}
