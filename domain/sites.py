"""Sites that keep their own data: what a coordinator knows of them, and what the two tell each other."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import date
from enum import StrEnum
from typing import Any

from .errors import InputError, NotFound, suggest
from .keyed import digest_of, keyed_int
from .manifest import ClientShard
from .records import JsonRecord
from .requests import Request, Selector, id_ranges

FORMAT_VERSION = 1
SITE_STATEMENTS = "site_statements"
"""The event of a request whose records every site has deleted."""


class Role(StrEnum):
    WHOLE = "whole"
    """The workspace holds every client's data."""
    COORDINATOR = "coordinator"
    SITE = "site"


class OperationKind(StrEnum):
    """What an operation's reply holds. A site's operator may switch off any kind but the first."""

    COUNTS = "counts"
    STATISTICS = "statistics"
    SUMS = "sums"
    UPDATES = "updates"
    SCORES = "scores"

    @property
    def in_words(self) -> str:
        return {
            "counts": "counts and pooled metrics",
            "statistics": "statistics of columns",
            "sums": "sums of products",
            "updates": "model updates",
            "scores": "per-record scores",
        }[self]


@dataclass(frozen=True)
class Invitation(JsonRecord):
    """What a site needs from its coordinator. It is a secret, since it holds the key of the pseudonyms."""

    key: str = field(repr=False)
    settings: Mapping[str, Any]
    """The params that decide how data is read and split."""
    min_subjects: int


@dataclass(frozen=True)
class Card(JsonRecord):
    """What a coordinator needs from a site. It holds no value of any record."""

    name: str
    key: str
    """The public key of its statements."""
    coordinator: str
    folder: str
    ingestion: str
    data: str
    records: int
    settings: Mapping[str, Any]
    roles: Sequence[str]
    classes_are_people: bool
    columns: Sequence[str]
    arrow_schema: str


@dataclass(frozen=True)
class Order:
    """A request as it travels to a site."""

    request: str
    selector: Selector
    spelling_keys: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class SiteStatus:
    key: str
    ingestions: Sequence[str]
    """The id of its data before each addition of records, and last the present one."""
    data: str
    records: int
    refuses: Sequence[OperationKind]
    back: Sequence[str]
    """The erased requests of which it holds records."""
    findings: Sequence[str]
    """The stores in which it has something left to delete."""
    has_unfiled_orders: bool

    @property
    def is_behind(self) -> bool:
        return bool(self.back or self.findings or self.has_unfiled_orders)


@dataclass(frozen=True)
class Removal:
    """What taking some records out of the stored data leaves."""

    data: str
    records: int
    digest: str
    """Of the removed records' pseudonyms."""


@dataclass(frozen=True)
class Member:
    """A site, as it was when it last answered."""

    name: str
    key: str
    folder: str
    ingestion: str
    data: str
    records: int
    refuses: Sequence[OperationKind] = ()
    silent_since: str | None = None
    left_on: date | None = None
    unconfirmed: bool = False
    """It left while it held records. `records` falls to zero once the request for them is served."""

    @property
    def state(self) -> str:
        if self.left_on:
            return "left, deletion not confirmed" if self.unconfirmed else "left"
        return "not answering" if self.silent_since else "joined"

    @property
    def as_client(self) -> ClientShard:
        return ClientShard(self.name, "", keyed_int("client", self.name))


@dataclass(frozen=True)
class Roster(JsonRecord):
    members: Sequence[Member] = ()

    @property
    def present(self) -> list[Member]:
        return [member for member in self.members if not member.left_on]

    @property
    def unconfirmed(self) -> list[Member]:
        return [member for member in self.members if member.unconfirmed]

    @property
    def lost(self) -> list[Member]:
        """Those that left with records which are not yet erased from the model."""
        return [member for member in self.unconfirmed if member.records]

    def member(self, name: str) -> Member:
        if not (known := {member.name: member for member in self.members}):
            raise NotFound("No site has been added yet.")
        if name not in known:
            raise NotFound(f"There is no site {name!r}. {suggest(name, known)}")
        return known[name]

    def with_members(self, *changed: Member) -> "Roster":
        """They are kept in the order that one workspace gives its clients, so that sums come out the same."""
        members = {member.name: member for member in (*self.members, *changed)}
        return replace(self, members=[members[name] for name in sorted(members, key=lambda name: (len(name), name))])

    def ingestion(self, own: str) -> str:
        """It changes when a site joins, adds records or leaves with some. No older model can then be built on."""
        return digest_of([own, *([member.name, member.ingestion, member.unconfirmed] for member in self.members)])

    def data(self, own: str, instead: Mapping[str, str] | None = None) -> str:
        held = (member for member in self.members if not member.unconfirmed)
        return digest_of([own, *((instead or {}).get(member.name, member.data) for member in held)])


def check_site_name(name: str) -> None:
    if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_-]{0,62}", name) or name == "server":
        raise InputError(
            f"A site's name has up to 63 letters, digits, - and _, and is not 'server'. {name!r} will not do."
        )


def silence_in_words(names: Sequence[str], waiting: Sequence[Request]) -> str:
    text = f"The site{'s' * (len(names) > 1)} {', '.join(names)} did not answer."
    if waiting:
        first_due = min(request.due for request in waiting)
        ids = id_ranges(request.id for request in waiting)
        text += f" Meanwhile {ids} cannot close, and {'the first' if waiting[1:] else 'it'} is due on {first_due}."
    return (
        f"{text} A site catches up by itself when it is back. "
        f"If it is gone for good, run `rescind site remove {names[0]}`."
    )
