"""A place that holds rows: one client, or the server."""

import hashlib
from collections import OrderedDict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import torch

from ...domain import schema
from ...domain.errors import NotAtSites
from ..core.feature_cache import FeatureCache
from ..core.streams import first_drawn
from ..core.task import LearningTask, Records
from .chunks import only, pc, read_chunks
from .scope import Part, Scope, key_columns
from .shards import SERVER_FILE, Shards

T = TypeVar("T")

_REMEMBERED_RESULTS, _REMEMBERED_MASKS = 32, 64
_RECORDS_IN_TURN = 4096


@dataclass(frozen=True)
class Site:
    name: str
    path: Path
    """Its Parquet shard. A site is opened for one run, during which the file does not change."""
    stream: int = 0
    """Keys the site's random draws."""
    cache: FeatureCache = field(default_factory=FeatureCache)
    scope: Scope = field(default_factory=Scope)
    content: bytes | None = field(default=None, repr=False)
    """The shard itself, on a machine that does not have the file."""
    min_subjects: int = 1
    """How many of its subjects must share a category before the name may leave it."""
    _results: OrderedDict[Hashable, Any] = field(default_factory=OrderedDict, repr=False, compare=False)
    _masks: OrderedDict[Hashable, Any] = field(default_factory=OrderedDict, repr=False, compare=False)

    def within(self, scope: Scope) -> "Site":
        return replace(self, scope=scope)

    def open(self) -> pa.NativeFile:
        return pa.OSFile(str(self.path)) if self.content is None else pa.BufferReader(self.content)

    def read(self, columns: list[str] | None = None) -> pa.Table:
        with self.open() as file:
            return pq.ParquetFile(file).read(columns)

    @property
    def columns(self) -> list[str]:
        return self.remembered("columns", lambda: pq.read_schema(self.open()).names)

    @property
    def keys(self) -> pa.Table:
        return self.remembered("keys", lambda: self.read(key_columns(self.columns)))

    def mask(self, part: Part) -> np.ndarray:
        remembered = partial(_least_recently_used, self._masks, _REMEMBERED_MASKS)
        return remembered((self.scope, part), lambda: self.scope.mask(self.keys, part, remembered))

    def count(self, part: Part) -> int:
        return int(self.mask(part).sum())

    def in_split(self, split: schema.Split) -> np.ndarray:
        return pc.equal(self.keys[schema.SPLIT], split.value).to_numpy()

    def gallery(self, task: LearningTask, sent: Records | None) -> Records | None:
        """What records are ranked against: the server's test records, or the site's own where it keeps them."""
        if sent is not None or not task.needs_gallery:
            return sent
        if self.count(Part.TEST) or not self.count(Part.FORGET_UNSEEN):
            return self.records(task, Part.TEST)
        # A site that leaves takes its test records with it, and they are still here while it is audited.
        is_test = self.in_split(schema.Split.TEST)[self.mask(Part.FORGET_UNSEEN)]
        return self.records(task, Part.FORGET_UNSEEN).take(torch.from_numpy(is_test))

    def check_min_subjects(self, asked: int) -> None:
        if asked < self.min_subjects:
            raise NotAtSites(
                f"It names a category only if {self.min_subjects} of its subjects share it. "
                f"Train with model.min_category_subjects={self.min_subjects} or more."
            )

    def chunks(self, part: Part, columns: Sequence[str] | None = None) -> Iterator[pa.Table]:
        """The part's rows, with few enough images or clips at a time. There is always a chunk, if only an empty one."""
        with self.open() as file:
            yield from read_chunks(file, self.mask(part), columns)

    def rows(self, part: Part) -> pa.Table:
        """All the part's rows at once, media included."""
        return pa.concat_tables(self.chunks(part))

    def records(self, task: LearningTask, part: Part = Part.RETAINED) -> Records:
        """The part's records, encoded once and shared between calls. Never change the tensors in place."""
        return self.derived(part, ("records", task.encoding_digest), lambda chunks: self._encoded(task, chunks))

    def in_turn(self, task: LearningTask, part: Part = Part.RETAINED) -> Iterator[Records]:
        """The same records for one pass: a few at a time and not remembered, unless they are few or costly."""
        if task.keeps_records or self.scope.halvings or not self.count(part):
            yield self.records(task, part)
            return
        columns = [*task.input_columns, *filter(None, [task.label_column]), schema.RECORD_STREAM, schema.SUBJECT_STREAM]
        for rows in self.chunks(part, columns):
            for start in range(0, len(rows), _RECORDS_IN_TURN):
                yield encoded(task, rows[start : start + _RECORDS_IN_TURN], self.cache)

    def drawn(self, task: LearningTask, part: Part, limit: int | None, seed: int) -> Records:
        """At most `limit` of the part's records, by a keyed draw. Only those are encoded."""
        if limit is None or limit >= self.count(part):
            return self.records(task, part)

        def encode(chunks: Iterable[pa.Table]) -> Records:
            streams = self.read([schema.RECORD_STREAM]).filter(self.mask(part))
            picked = first_drawn(stream_of(streams, schema.RECORD_STREAM), limit, seed)
            return self._encoded(task, only(chunks, picked.numpy())).take(picked.argsort().argsort())

        return self.derived(part, ("drawn", task.encoding_digest, limit, seed), encode)

    def derived(
        self,
        part: Part,
        key: Hashable,
        compute: Callable[[Iterable[pa.Table]], T],
        columns: Sequence[str] | None = None,
    ) -> T:
        """`compute` of the part's chunks, remembered under `key` for as long as their rows are the same."""
        which_rows = hashlib.blake2b(self.mask(part).tobytes(), digest_size=16).digest()
        return self.remembered((key, which_rows), lambda: compute(self.chunks(part, columns)))

    def remembered(self, key: Hashable, compute: Callable[[], T]) -> T:
        return _least_recently_used(self._results, _REMEMBERED_RESULTS, key, compute)

    def _encoded(self, task: LearningTask, chunks: Iterable[pa.Table]) -> Records:
        return Records.joined([encoded(task, rows, self.cache) for rows in chunks])


def _least_recently_used(kept: OrderedDict[Hashable, Any], most: int, key: Hashable, compute: Callable[[], T]) -> T:
    if key not in kept:
        kept[key] = compute()
        if len(kept) > most:
            kept.popitem(last=False)
    kept.move_to_end(key)
    return kept[key]


def server_site(shards: Shards, cache: FeatureCache | None = None) -> Site:
    return Site("server", shards.folder / SERVER_FILE, 0, cache or FeatureCache())


def client_sites(shards: Shards, cache: FeatureCache | None = None) -> list[Site]:
    cache = cache or FeatureCache()
    return [Site(client.name, shards.folder / client.file, client.stream, cache) for client in shards.clients]


def encoded(task: LearningTask, rows: pa.Table, cache: FeatureCache) -> Records:
    streams, subjects = (stream_of(rows, name) for name in (schema.RECORD_STREAM, schema.SUBJECT_STREAM))
    return Records(task.encode(rows, cache), streams, subjects)


def stream_of(rows: pa.Table, column: str) -> torch.Tensor:
    return torch.tensor(rows[column].to_numpy(), dtype=torch.int64)
