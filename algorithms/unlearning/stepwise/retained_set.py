"""The records that stand for what must be kept: a forget client's own, the server's public ones, or a proxy."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar

import torch
from torch import Tensor

from ....domain.keyed import keyed_int
from ....domain.sites import OperationKind
from ...core.streams import first_drawn
from ...core.task import LearningTask, Records
from ...federation.federation import Federation
from ...federation.operations import operation
from ...federation.scope import Part
from ...federation.site import Site
from ..method import Erasure
from .proxy import proxy_records

Reply = TypeVar("Reply")


@dataclass(frozen=True)
class Retained:
    """What one forget client is told, or sent."""

    limit: int | None
    seed: int
    sent: Records | None = None
    """The records sent to the client. None: it uses its own remaining ones."""
    places: Tensor | None = None
    """The indices of the client's own records to use. None: all."""

    def at(self, site: Site, task: LearningTask) -> Records:
        if self.sent is not None:
            return self.sent
        records = site.drawn(task, Part.RETAINED, self.limit, self.seed)
        return records if self.places is None else records.take(self.places)


@dataclass(frozen=True)
class RetainedSet:
    federation: Federation
    own: Retained
    self_reliant: tuple[str, ...]
    """The forget clients that use their own records. The others get `shared`."""
    shared: Records | None
    sources: tuple[str, ...]
    removed_classes: tuple[int, ...]
    """The places of a classifier's classes that the requests remove."""
    places: Mapping[str, Tensor] = field(default_factory=dict)
    """The chosen indices for each self-reliant client, once the set is narrowed."""

    @classmethod
    def of(cls, erasure: Erasure) -> "RetainedSet":
        federation, task = erasure.federation, erasure.model.task
        own = Retained(erasure.params.retain.max_records, keyed_int(erasure.params.seed, "retained set"))
        self_reliant, removed = _self_reliant(erasure), _removed_classes(erasure)
        shared, sources = None, ["client"] if self_reliant else []
        if erasure.proxy is not None:
            shared, sources = proxy_records(erasure, removed, own.limit, own.seed), ["proxy"]
        elif len(self_reliant) < len(federation.forget_clients()):
            shared, sources = federation.server.drawn(task, Part.PUBLIC, own.limit, own.seed), [*sources, "public"]
        return cls(federation, own, self_reliant, shared, tuple(sources), removed)

    def __len__(self) -> int:
        counts = [self.federation.counts[forget_client][Part.RETAINED] for forget_client in self.self_reliant]
        return sum(min(count, self.own.limit or count) for count in counts) + len(self.shared or ())

    @property
    def details(self) -> dict[str, Any]:
        return {"retained_sources": list(self.sources), "retained_records": len(self)}

    def for_client(self, forget_client: str) -> Retained:
        if forget_client in self.self_reliant:
            return replace(self.own, places=self.places.get(forget_client))
        return replace(self.own, sent=self.shared)

    def narrowed(self, choose: Callable[..., Tensor], task: LearningTask, **shared: Any) -> "RetainedSet":
        """The set of just the records that `choose`, run as in `gather`, picks in each part."""
        chosen = self.gather(choose, task, **shared)
        places = dict(zip(self.self_reliant, chosen, strict=False))
        return replace(self, places=places, shared=self.shared and self.shared.take(chosen[-1]))

    def for_batches(self, forget_client: str, size: int, seeds: Sequence[int]) -> Retained:
        """Only the records that these draws pick. The same draws among those pick them again."""
        whole = self.for_client(forget_client)
        if whole.sent is None:
            return whole
        picked = torch.cat([first_drawn(whole.sent.streams, size, seed) for seed in seeds]).unique()
        return replace(whole, sent=whole.sent.take(picked))

    def gather(self, work: Callable[..., Reply], task: LearningTask, **shared: Any) -> list[Reply]:
        """`work(records, task, **shared)` for each part of the set, run where that part is."""
        arguments = {"retained": self.own, "on_records": work, "task": task, **shared}
        replies = list(self.federation.run(_on_own_records, self.self_reliant, **arguments).values())
        return replies if self.shared is None else [*replies, work(self.shared, task, **shared)]


def retained_errors(erasure: Erasure) -> list[str]:
    if erasure.proxy is not None:
        return [] if len(erasure.proxy) else ["retain.proxy has no rows. Name another, or set it to null."]
    federation, source = erasure.federation, erasure.params.retain.source
    lacking = len(federation.forget_clients()) - len(_self_reliant(erasure))
    if not lacking or (source != "client" and federation.server.count(Part.PUBLIC)):
        return []
    emptied, no_public = f"{lacking} of the forget clients have no records left", "the public split is empty"
    reason = {"client": emptied, "public": no_public, "auto": f"{emptied} and {no_public}"}[source]
    return [
        f"it needs a retained set, but with retain.source={source} there is none: {reason}. "
        "Set retain.proxy, or change retain.source."
    ]


def _self_reliant(erasure: Erasure) -> tuple[str, ...]:
    if erasure.proxy is not None or erasure.params.retain.source == "public":
        return ()
    return tuple(
        forget_client
        for forget_client in erasure.federation.forget_clients()
        if erasure.federation.counts[forget_client][Part.RETAINED]
    )


def _removed_classes(erasure: Erasure) -> tuple[int, ...]:
    if not erasure.removes_classes:
        return ()
    replies = erasure.federation.run(_requested_labels, erasure.federation.forget_clients(), task=erasure.model.task)
    return tuple(sorted({place for places in replies.values() for place in places.tolist() if place >= 0}))


@operation(OperationKind.COUNTS)
def _requested_labels(site: Site, task: LearningTask) -> Tensor:
    by_class = torch.from_numpy(site.scope.by_class(site.keys)[site.mask(Part.FORGET)])
    return site.records(task, Part.FORGET)["label"][by_class].unique()


def _on_own_records(
    site: Site, retained: Retained, on_records: Callable[..., Reply], task: LearningTask, **shared: Any
) -> Reply:
    return on_records(retained.at(site, task), task, **shared)
