"""A place that holds rows: one client, or the server."""

import hashlib
from collections import OrderedDict
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import torch

from ...domain import schema
from ..models.feature_cache import FeatureCache
from ..models.task import LearningTask, Records
from .scope import Part, Scope, key_columns

T = TypeVar("T")

_REMEMBERED_RESULTS = 32


@dataclass(frozen=True)
class Site:
    name: str
    path: Path
    """Its Parquet shard. A site is opened for one run, during which the file does not change."""
    stream: int = 0
    """Keys the site's random draws."""
    cache: FeatureCache = field(default_factory=FeatureCache)
    scope: Scope = field(default_factory=Scope)
    _results: OrderedDict[Hashable, Any] = field(default_factory=OrderedDict, repr=False, compare=False)

    def within(self, scope: Scope) -> "Site":
        return replace(self, scope=scope)

    @property
    def columns(self) -> list[str]:
        return self._remembered("columns", lambda: pq.read_schema(self.path).names)

    @property
    def keys(self) -> pa.Table:
        return self._remembered("keys", lambda: pq.read_table(self.path, columns=key_columns(self.columns)))

    def mask(self, part: Part) -> np.ndarray:
        return self._remembered((self.scope, part), lambda: self.scope.mask(self.keys, part))

    def count(self, part: Part) -> int:
        return int(self.mask(part).sum())

    def rows(self, part: Part) -> pa.Table:
        return pq.read_table(self.path).filter(pa.array(self.mask(part), pa.bool_()))

    def records(self, task: LearningTask, part: Part = Part.RETAINED) -> Records:
        """Encoded once and shared between calls, so never change the tensors in place."""

        def encode(rows: pa.Table) -> Records:
            streams, subjects = (
                torch.tensor(rows[name].to_numpy(), dtype=torch.int64)
                for name in (schema.RECORD_STREAM, schema.SUBJECT_STREAM)
            )
            return Records(task.encode(rows, self.cache), streams, subjects)

        return self.derived(part, ("records", task.digest), encode)

    def derived(self, part: Part, key: Hashable, compute: Callable[[pa.Table], T]) -> T:
        """`compute` of the part's rows, remembered under `key` for as long as those rows are the same."""
        which_rows = hashlib.blake2b(self.mask(part).tobytes(), digest_size=16).digest()
        return self._remembered((key, which_rows), lambda: compute(self.rows(part)))

    def _remembered(self, key: Hashable, compute: Callable[[], T]) -> T:
        if key not in self._results:
            self._results[key] = compute()
            if len(self._results) > _REMEMBERED_RESULTS:
                self._results.popitem(last=False)
        self._results.move_to_end(key)
        return self._results[key]
