"""A history of a million weights whose decomposition is known, stored by the hook that training uses."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor

from benchmarks.common import federate, params_of, selectors
from rescind.algorithms.core.model import Model
from rescind.algorithms.core.state_store import StateStore
from rescind.algorithms.federation.fedavg import Round, Update
from rescind.algorithms.federation.scope import Scope
from rescind.algorithms.models.retrieval.encoder import DualEncoder
from rescind.algorithms.models.retrieval.task import Retrieve
from rescind.algorithms.unlearning.ease.columns import collect_columns
from rescind.algorithms.unlearning.ease.decomposition import Subspace, decompose
from rescind.algorithms.unlearning.ease.excision import branches
from rescind.algorithms.unlearning.ease.method import EaseConfig
from rescind.algorithms.unlearning.history import History
from rescind.algorithms.unlearning.method import Erasure

COSINES = (0.9, 0.5, 0.1)
"""Of the leaving client's three directions with the others' subspace. EASE's default cuts the last two."""
_SHARED, _NOISE, _TOLERANCE = 6, 0.05, 0.01


@dataclass(frozen=True)
class StoredUpdates:
    """In each tower the staying clients move in one subspace of six directions, with noise in all others."""

    folder: Path
    width: int = 1000
    rank: int = 500
    clients: int = 100
    rounds: int = 10

    def write(self) -> None:
        erasure, generator = self.erasure(), torch.Generator().manual_seed(1)
        size, names = len(erasure.model.weights), list(erasure.federation.counts)
        shared, leaving = (torch.cat(towers, dim=1) for towers in zip(*map(self._directions, range(2)), strict=True))
        noise = torch.randn(2 * size, generator=generator) * _NOISE / (size / 2) ** 0.5
        for index in range(self.rounds):
            for name in names:
                if name in erasure.federation.forget_clients():
                    vector = leaving[(3 * index + 2) // self.rounds]
                else:
                    start = int(torch.randint(size, (), generator=generator))
                    vector = noise[start : start + size].addmv(shared.T, torch.randn(_SHARED, generator=generator))
                History().on_round(erasure.state_store, Round(index, vector, {name: Update(vector, 1)}, vector))

    def erasure(self) -> Erasure:
        """Of the first client. Each holds one record, which nothing reads."""
        splits = {"test": 0, "public": 0, "holdout": 0}
        settings = {"model.lora.rank": self.rank, "federation.rounds": self.rounds, "data.splits": splits}
        params, ids = params_of({"task": "retrieve", **settings}), np.arange(self.clients).astype(str)
        records = pa.table({"id": ids, "subject": ids, "client": ids, "split": ["train"] * self.clients})
        everyone, _ = federate(records, params, self.folder / "shards")
        task = Retrieve(DualEncoder.on_embeddings(self.width, params.model.lora, params.seed))
        model = Model(task, task.initial_weights(params.seed), self.rounds)
        federation = everyone.within(Scope(forget=selectors("client", ["0"])))
        return Erasure(federation, model, params, StateStore(self.folder / "state"))

    def largest_error(self, subspaces: list[Subspace]) -> float:
        """In a cosine, or of a planted direction from the basis found. Fails if the noise does not explain it."""
        errors = []
        for tower, found in enumerate(subspaces):
            if (len(found.cosines), found.basis.shape[1]) != (3, 2):
                raise SystemExit(f"The decomposition cut {found.basis.shape[1]} directions, at {found.cosines}.")
            planted = self._directions(tower)[1][1:].T
            errors += [
                found.cosines - torch.tensor(COSINES),
                (found.basis @ (found.basis.T @ planted) - planted).norm(dim=0),
            ]
        if not (largest := torch.cat(errors).abs().max().item()) < _TOLERANCE:
            raise SystemExit(f"The decomposition is {largest:.1e} away from the planted one.")
        return largest

    def _directions(self, tower: int) -> tuple[Tensor, Tensor]:
        """Orthonormal rows: the staying clients', and the leaving one's."""
        drawn = torch.randn(self.width * self.rank, _SHARED + 3, generator=torch.Generator().manual_seed(tower + 2))
        shared, own = torch.linalg.qr(drawn).Q.T.split([_SHARED, 3])
        cosines = torch.tensor(COSINES)[:, None]
        return shared, cosines * shared[:3] + (1 - cosines**2).sqrt() * own


def decomposed(erasure: Erasure) -> list[Subspace]:
    """The first step of `ease`, with its default settings."""
    config = EaseConfig()
    columns = collect_columns(erasure, config.windows, config.probe_rounds)
    return decompose(columns, list(branches(erasure.model.task).values()), config.energy, config.max_cosine)
