"""Small federations in one process, built by the same code as a workspace's."""

import os
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest

from rescind.algorithms.core.state_store import StateStore
from rescind.algorithms.federation.federation import Federation
from rescind.algorithms.federation.partition import placed
from rescind.algorithms.federation.pool import LocalPool
from rescind.algorithms.federation.scope import Scope
from rescind.algorithms.federation.shards import Shards
from rescind.algorithms.federation.site import client_sites, server_site
from rescind.algorithms.training import train
from rescind.algorithms.unlearning.method import Erasure
from rescind.algorithms.unlearning.registry import hooks_for
from rescind.domain.params import Params
from rescind.domain.params.parser import overridden, parse
from rescind.domain.pseudonyms import Pseudonymiser
from rescind.domain.requests import RequestKind, Selector

PSEUDONYM = Pseudonymiser(b"a key for tests")


def real_data(name):
    if not (Path(os.environ.get("RESCIND_DATA", "")) / name).is_file():
        pytest.skip(f"RESCIND_DATA does not name a folder with {name}")
    return Path(os.environ["RESCIND_DATA"]).resolve() / name


def params_with(overrides=None):
    """From dotted keys."""
    return parse(Params, overridden({}, overrides or {}))


def selector(kind, value):
    return Selector(RequestKind(kind), PSEUDONYM(kind, value))


def visits(count=600, seed=0):
    """Shard columns: three classes, numbers with gaps, categories, two records a subject, and clients c0 to c3."""
    random = np.random.default_rng(seed)
    labels = random.integers(3, size=count)
    return pa.table(
        {
            "id": [f"r{row}" for row in range(count)],
            "subject": [f"s{row // 2}" for row in range(count)],
            "client": [f"c{row // 2 % 4}" for row in range(count)],
            "label": np.array(["low", "mid", "high"])[labels],
            "feature:level": labels + random.normal(size=count) * 0.5,
            "feature:stamp": 1e9 + random.normal(size=count),
            "feature:dose": pa.array(labels * random.random(count), mask=random.random(count) < 0.2),
            "feature:ward": pa.array(np.array(list("abcde"))[labels + random.integers(3, size=count)]),
            "feature:count": [str(value) for value in random.integers(9, size=count)],
        }
    )


def costs(count=600):
    """The visits, with a number for a label."""
    rows = visits(count)
    amounts = 1e4 + 300 * rows["feature:level"].to_numpy() + np.random.default_rng(1).normal(size=count) * 50
    return rows.drop_columns("label").append_column("label", pa.array([f"{amount:.2f}" for amount in amounts]))


def federation_of(records, params, folder):
    shards = Shards.write(folder / "shards", placed(records, params), PSEUDONYM)
    return Federation.open(LocalPool(client_sites(shards)), server_site(shards))


class Trained:
    """A model trained on the records, with what its methods need stored."""

    def __init__(self, records, params, folder, federate=federation_of):
        self.params, self.folder = params, folder
        self.federation = federate(records, params, folder)
        self.state_store = StateStore(folder / "archive")
        self.hooks = hooks_for(params)
        self.model = train(self.federation, params, self.state_store, self.hooks)
        self._copies = 0

    def erasure(self, *selectors):
        """Each call starts from the trained model, on a copy of its archive."""
        self._copies += 1
        federation = self.federation.within(Scope(forget=frozenset(selectors)))
        state_store = self.state_store.copy_to(self.folder / f"archive-{self._copies}")
        return Erasure(federation, self.model, self.params, state_store, self.hooks)


def next_erasure(erasure, outcome, *selectors):
    """A later batch, against the model that an earlier one made."""
    scope = erasure.federation.scope
    federation = erasure.federation.within(Scope(scope.absent | scope.forget, frozenset(selectors)))
    return Erasure(federation, outcome.model, erasure.params, erasure.state_store, erasure.hooks, outcome.guarantee)
