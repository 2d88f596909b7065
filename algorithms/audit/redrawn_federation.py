"""A federation in which coins decide which of the audited records were trained on. The shards stay as they are."""

from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor

from ...domain import schema
from ...domain.keyed import keyed_int
from ...domain.schema import Split
from ..core.streams import keyed_draws
from ..federation.federation import Federation
from ..federation.pool import Assignments, ClientPool, Job
from ..federation.scope import Part, Scope
from ..federation.site import Site
from .index import subject_numbers

T = TypeVar("T")


@dataclass(frozen=True)
class Draw:
    scope: Scope
    """The real erasure's scope, which says what the audited records are."""
    seed: int
    side: int | None
    """The side of a subject's coin, 0 or 1, that has it trained on. None leaves every record in its split."""
    with_held_out: bool = True
    """Whether the held-out records get a coin too. Those that come in are then forgotten with the others."""
    labels: tuple[str, ...] = ()
    """If given, each forgotten record's label is drawn from these, so that only memorising can explain it."""

    def includes(self, subjects: Tensor) -> Tensor:
        return keyed_draws(subjects, self.seed) % 2 == self.side

    def rekeyed(self, keys: pa.Table) -> pa.Table:
        forgotten = self.scope.mask(keys, Part.FORGET)
        if self.side is None or not forgotten.any():
            return keys
        held_out = self.scope.mask(keys, Part.NON_MEMBERS) & self.with_held_out
        by_class, source = self.scope.by_class(keys), np.arange(len(keys))
        for stratum in (by_class, ~by_class):
            # With the keys of a forgotten record of its stratum, the requests pick a held-out one as well.
            source[held_out & stratum] = (forgotten & stratum).argmax()
        drawn = np.where(self.includes(subject_numbers(keys)), Split.TRAIN.value, Split.HOLDOUT.value)
        splits = np.where(forgotten | held_out, drawn, keys[schema.SPLIT].to_numpy(zero_copy_only=False))
        return _with_column(keys.take(source), schema.SPLIT, splits)

    def relabelled(self, rows: pa.Table) -> pa.Table:
        draws = keyed_draws(torch.tensor(rows[schema.RECORD_STREAM].to_numpy()), keyed_int(self.seed, "label"))
        drawn = np.array(self.labels, dtype=object)[(draws % len(self.labels)).numpy()]
        labels = rows[schema.LABEL].cast(pa.string()).to_numpy(zero_copy_only=False)
        return _with_column(rows, schema.LABEL, np.where(self.scope.mask(rows, Part.FORGET), drawn, labels))


def redrawn(federation: Federation, draw: Draw) -> Federation:
    """The federation under a draw. Training and methods run on it unchanged, and rows stay at their clients."""
    return Federation.open(_RedrawnPool(federation.pool, draw), federation.server, federation.scope)


class _RedrawnPool(ClientPool):
    def __init__(self, pool: ClientPool, draw: Draw) -> None:
        super().__init__([], retries=pool.retries)
        self.names, self.streams, self._pool, self._draw = pool.names, pool.streams, pool, draw

    def attempt(self, job: Job, assignments: Assignments) -> dict[str, Any]:
        return self._pool.attempt(replace(job, work=partial(_on_redrawn_site, job.work, self._draw)), assignments)


@dataclass(frozen=True)
class _RedrawnSite(Site):
    """A site under a draw. It uses the real site's memory, under keys that name the draw where it matters."""

    draw: Draw = field(kw_only=True)

    @property
    def keys(self) -> pa.Table:
        real = super().keys
        return self.remembered(("keys", self.draw), lambda: self.draw.rekeyed(real))

    def mask(self, part: Part) -> np.ndarray:
        return self.remembered((self.scope, part, self.draw), lambda: self.scope.mask(self.keys, part))

    def chunks(self, part: Part, columns: Sequence[str] | None = None) -> Iterator[pa.Table]:
        return map(self.draw.relabelled, super().chunks(part)) if self.draw.labels else super().chunks(part, columns)

    def derived(
        self,
        part: Part,
        key: Hashable,
        compute: Callable[[Iterable[pa.Table]], T],
        columns: Sequence[str] | None = None,
    ) -> T:
        return super().derived(part, (key, self.draw) if self.draw.labels else key, compute, columns)


def _on_redrawn_site(work: Callable[..., T], draw: Draw, site: Site, /, **arguments: Any) -> T:
    return work(_RedrawnSite(**vars(site), draw=draw), **arguments)


def _with_column(table: pa.Table, name: str, values: np.ndarray) -> pa.Table:
    return table.set_column(table.schema.get_field_index(name), name, pa.array(values, pa.string()))
