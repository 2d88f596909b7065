"""Sums of products in whole numbers. They do not depend on the order of the records, so subtracting leaves no trace.

The server keeps one total. Of each client it keeps a count and a probe: a random projection of that client's share.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
import torch

from ....domain.errors import CheckFailed, InputError
from ....domain.keyed import keyed_int
from ....domain.sites import OperationKind
from ...core.state_store import StateStore, client_key
from ...core.streams import keyed_draws
from ...core.task import LearningTask, Records
from ...federation.federation import Federation
from ...federation.operations import Asked, is_like, operation
from ...federation.scope import Part
from ...federation.site import Site
from .packed import add_products, diagonal_places, packed_size
from .products import Products
from .solver import MISFIT, STATISTICS

_ENTRY = f"{STATISTICS}/sums"
_ROWS_AT_ONCE, _CLIENTS_AT_ONCE = 2048, 8
_EXACT_IN_A_DOUBLE, _PROBE_RANGE, _MODULUS = 2**53, 2**20, 2**64


class Design(Protocol):
    """How records become rows of whole numbers: features X, and targets Y."""

    @property
    def task(self) -> LearningTask: ...

    @property
    def digest(self) -> Any:
        """A text that is equal for designs that give equal rows."""
        ...

    @property
    def widths(self) -> tuple[int, int]: ...

    def whole_numbers(self, records: Records) -> tuple[np.ndarray, np.ndarray]: ...


@dataclass
class Sums:
    products: np.ndarray
    """XᵀX, packed."""
    with_targets: np.ndarray
    """XᵀY."""

    def add(self, other: "Sums", sign: int = 1) -> None:
        for own, theirs in ((self.products, other.products), (self.with_targets, other.with_targets)):
            (np.add if sign > 0 else np.subtract)(own, theirs, out=own)

    def probe(self, design: Design) -> int:
        """rᵀXᵀXr + rᵀXᵀYs, modulo 2⁶⁴."""
        left, right = (vector.astype(np.int64) for vector in _probe_vectors(design))
        pairs = add_products(np.zeros(len(self.products)), left[None].astype(float)).astype(np.int64)
        diagonal = int(self.products[diagonal_places(len(left))] @ (left * left))
        return (2 * int(self.products @ pairs) - diagonal + int(left @ self.with_targets @ right)) % _MODULUS


@dataclass(frozen=True)
class Share:
    """What is kept of one client's part in the total."""

    records: int
    probe: int


def current_sums(federation: Federation, state_store: StateStore, design: Design) -> Sums:
    """The total of the retained records, which it stores too.

    Only clients with forgotten or added records are asked, unless the design has changed or the counts do not add up.
    """
    total, shares = _stored(state_store, design)
    changes = _changes(federation, shares) if total else None
    if total is None or changes is None:
        total, shares = _zeros(design), {}
        changes = {name: {"part": Part.RETAINED} for name in federation.clients()}
    names = list(changes)
    for start in range(0, len(names), _CLIENTS_AT_ONCE):
        replies = federation.run(local_sums, names[start : start + _CLIENTS_AT_ONCE], each=changes, design=design)
        for name, (sums, moved) in replies.items():
            sign, old = -1 if changes[name]["part"] is Part.FORGET else 1, shares.get(client_key(name), Share(0, 0))
            total.add(sums, sign)
            shares[client_key(name)] = Share(
                old.records + sign * moved.records, (old.probe + sign * moved.probe) % _MODULUS
            )
    if changes:
        tensors = {name: torch.from_numpy(array) for name, array in vars(total).items()}
        kept = {key: [share.records, share.probe] for key, share in shares.items() if share.records}
        state_store.put(_ENTRY, tensors, design=design.digest, shares=kept)
    return total


def checked_sums(federation: Federation, state_store: StateStore, design: Design, changed: list[str]) -> Sums:
    """The stored total, once its probe equals the sum of the clients'. The changed clients take theirs from rows.

    A wrong total passes with a probability of about 2⁻¹⁹.
    """
    total, shares = _stored(state_store, design)
    asked = federation.run(local_probe, [name for name in changed if name in federation.clients()], design=design)
    shares |= {client_key(name): share for name, share in asked.items()}
    if (
        not total
        or _changes(federation, shares) != {}
        or total.probe(design) != sum(share.probe for share in shares.values()) % _MODULUS
    ):
        raise CheckFailed(f"The exact solution failed its probe of the sums: {MISFIT}")
    return total


def sums_errors(federation: Federation, state_store: StateStore, design: Design) -> Iterator[str]:
    """Sum every retained record again, and compare every number."""
    total, names = _stored(state_store, design)[0], federation.clients()
    if total is None:
        yield "Its stored sums belong to other features."
        return
    for start in range(0, len(names), _CLIENTS_AT_ONCE):
        asked = names[start : start + _CLIENTS_AT_ONCE]
        for sums, _ in federation.run(local_sums, asked, design=design, part=Part.RETAINED).values():
            total.add(sums, -1)
    if total.products.any() or total.with_targets.any():
        yield "Its stored sums are not those of the stored records."


def _sums_fit(reply: tuple[Sums, Share], asked: Asked) -> bool:
    (sums, share), zeros = reply, _zeros(asked.design)
    is_shaped = is_like(sums.products, zeros.products) and is_like(sums.with_targets, zeros.with_targets)
    return is_shaped and share == Share(asked.counts[asked.part], sums.probe(asked.design))


@operation(OperationKind.SUMS, _sums_fit)
def local_sums(site: Site, design: Design, part: Part) -> tuple[Sums, Share]:
    running, with_targets, probe = Products(design.widths[0], site.count(part)), np.zeros(design.widths, np.int64), 0
    for features, targets in _rows(site, design, part):
        running.add(features)
        with_targets += (features.T @ targets).astype(np.int64)
        probe += _probe_of(design, features, targets)
    products = running.packed()
    # No partial sum is larger than the largest on the diagonal.
    if not products[diagonal_places(design.widths[0])].max() < _EXACT_IN_A_DOUBLE:
        raise InputError("One client has too many records for exact sums. Divide it into several.")
    return Sums(products.astype(np.int64), with_targets), Share(site.count(part), probe % _MODULUS)


@operation(OperationKind.SUMS)
def local_probe(site: Site, design: Design) -> Share:
    probe = sum(_probe_of(design, *rows) for rows in _rows(site, design, Part.RETAINED))
    return Share(site.count(Part.RETAINED), probe % _MODULUS)


def _rows(site: Site, design: Design, part: Part) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    for records in site.in_turn(design.task, part):
        for start in range(0, len(records), _ROWS_AT_ONCE):
            yield design.whole_numbers(records.take(torch.arange(start, min(start + _ROWS_AT_ONCE, len(records)))))


def _probe_of(design: Design, features: np.ndarray, targets: np.ndarray) -> int:
    left, right = _probe_vectors(design)
    projected = (features @ left).astype(np.int64)
    return int(projected @ (projected + (targets @ right).astype(np.int64)))


def _probe_vectors(design: Design) -> list[np.ndarray]:
    """Odd, so that no single wrong number can vanish modulo 2⁶⁴."""
    draws = keyed_draws(torch.arange(sum(design.widths)), keyed_int(0, "probe", design.digest)).numpy()
    return np.split((draws % _PROBE_RANGE | 1).astype(float), design.widths[:1])


def _changes(federation: Federation, shares: Mapping[str, Share]) -> dict[str, dict[str, object]] | None:
    """What each client must send for the shares to become the retained records'. None if no such changes do it."""
    if not shares.keys() <= set(map(client_key, federation.counts)):
        return None
    changes: dict[str, dict[str, object]] = {}
    for name, counts in federation.counts.items():
        summed = shares.get(client_key(name), Share(0, 0)).records
        if counts[Part.FORGET] and summed == counts[Part.RETAINED] + counts[Part.FORGET]:
            changes[name] = {"part": Part.FORGET}
        elif counts[Part.ADDED] and summed == counts[Part.RETAINED] - counts[Part.ADDED]:
            changes[name] = {"part": Part.ADDED}
        elif summed != counts[Part.RETAINED]:
            return None
    return changes


def _stored(state_store: StateStore, design: Design) -> tuple[Sums | None, dict[str, Share]]:
    entry = state_store.get(_ENTRY) if state_store.has(_ENTRY) else None
    if entry is None or entry.about["design"] != design.digest:
        return None, {}
    shares = {key: Share(*share) for key, share in entry.about["shares"].items()}
    return Sums(**{name: tensor.numpy() for name, tensor in entry.tensors.items()}), shares


def _zeros(design: Design) -> Sums:
    return Sums(np.zeros(packed_size(design.widths[0]), np.int64), np.zeros(design.widths, np.int64))
