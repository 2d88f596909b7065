"""Who the scores of an audit belong to, in keyed pseudonyms."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor

from ...domain import schema
from ...domain.requests import RequestKind
from ...domain.sites import OperationKind
from ..core.task import LearningTask
from ..evaluation.membership import Scores
from ..evaluation.metrics import AUDITED, audited_count, blank_scores, calibration_half
from ..federation.federation import Federation
from ..federation.operations import operation
from ..federation.site import Site

_SHOWN_CHARACTERS = 12


@dataclass(frozen=True)
class AuditIndex:
    """The forgotten and held-out records, in the order of `Signals`."""

    blank: Scores
    calibrating: Tensor
    """Which of them a method may have tuned itself on."""
    records: Sequence[str]

    @classmethod
    def of(cls, federation: Federation, task: LearningTask, seed: int) -> "AuditIndex":
        parts = federation.run(_client_index, federation.forget_clients(), task=task, seed=seed).values()
        return cls(
            Scores.joined([part.blank for part in parts]),
            torch.cat([torch.empty(0, dtype=torch.bool), *(part.calibrating for part in parts)]),
            [record for part in parts for record in part.records],
        )

    def scores(self, values: Tensor, *, audit_half: bool = False) -> Scores:
        return replace(self.blank, values=values).take(self._audited(audit_half))

    def names(self, *, audit_half: bool = False) -> np.ndarray:
        return np.array(self.records, dtype=str)[self._audited(audit_half).numpy()]

    def _audited(self, audit_half: bool) -> Tensor:
        return ~self.calibrating if audit_half else torch.ones_like(self.calibrating)


def subject_numbers(keys: pa.Table) -> Tensor:
    """Subjects' numbers, from their keyed pseudonyms. Their streams are unkeyed, so a guessed id would match."""
    pseudonyms = keys[schema.pseudonym_column(RequestKind.SUBJECT)].to_pylist()
    return torch.tensor([int(pseudonym[:15], 16) for pseudonym in pseudonyms], dtype=torch.int64)


@operation(
    OperationKind.SCORES,
    lambda index, asked: (
        index.blank.has_length(audited_count(asked))
        and len(index.records) == len(index.calibrating) == audited_count(asked)
    ),
)
def _client_index(site: Site, task: LearningTask, seed: int) -> AuditIndex:
    blank, keys = blank_scores(site, task), site.keys.take(np.concatenate([site.mask(p).nonzero()[0] for p in AUDITED]))
    records = keys[schema.pseudonym_column(RequestKind.RECORD)].to_pylist()
    return AuditIndex(
        replace(blank, subjects=subject_numbers(keys)),
        calibration_half(blank.subjects, seed),
        [pseudonym[:_SHOWN_CHARACTERS] for pseudonym in records],
    )
