"""A coordinator's sites, as one store of rows that it never sees."""

from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

from ...domain.batching import Matches
from ...domain.errors import InputError, SiteFailed
from ...domain.keyed import digest_of
from ...domain.params import Params
from ...domain.receipts.documents import Document, parse
from ...domain.receipts.site_statements import statement_error
from ...domain.requests import ERASED_STATES, Request, RequestKind, RequestState, Selector
from ...domain.sites import Member, Order, Removal, Roster, SiteStatus, silence_in_words
from ..keys.signing import PublicKey
from ..ledger.ledger import now
from ..site_files import roster_of, save_roster
from ..workspace import Workspace
from .caller import Caller, bad_reply
from .link import Link
from .pool import SitePool
from .protocol import Custodian


class RemoteSites:
    def __init__(self, workspace: Workspace, params: Params, link: Link) -> None:
        self.link, self._workspace, self._threads = link, workspace, params.pool.threads
        self._caller = Caller(link, params.sites, self._note_silence)

    @property
    def roster(self) -> Roster:
        return roster_of(self._workspace) or Roster()

    @cached_property
    def statuses(self) -> dict[str, SiteStatus]:
        """Asks every site where it stands, and notes that in the roster."""
        found: dict[str, SiteStatus] = self._ask_all(Custodian.describe, erased=self._orders(self._erased))
        save_roster(
            self._workspace, self.roster.with_members(*(_updated(one, found[one.name]) for one in self.roster.present))
        )
        return found

    def catch_up(self) -> list[str]:
        """Make each site repeat the erasures that it has missed or lost. Returns the requests that had records back."""
        back = {request for status in self.statuses.values() for request in status.back}
        if any(status.is_behind for status in self.statuses.values()):
            self.erase(())
        ledger = self._workspace.ledger
        ledger.annotate(again := [request for request in self._erased if request.id in back], "erased_again")
        return [request.id for request in again]

    def pool(self) -> SitePool:
        members = (replace(one, data=self.statuses[one.name].data) for one in self.roster.present)
        return SitePool(self._caller, members, self._threads)

    def match(self, selectors: Collection[Selector], held: Collection[Selector] = ()) -> Matches:
        """A site that left with its records counts with as many as it last had."""
        lost = Counter({self.selector_of(member): member.records for member in self.roster.lost})
        total = Matches(Counter({selector: lost[selector] for selector in selectors if lost[selector]}))
        found = (
            self._ask_all(Custodian.match, selectors=frozenset(selectors), held=frozenset(held)) if selectors else {}
        )
        for name, matches in found.items():
            counts = [*matches.records.values(), *matches.on_hold.values()]
            if not all(0 <= count <= self.statuses[name].records for count in counts):
                raise bad_reply(name, "match", "it counts records that the site does not have")
            total += matches
        return total

    def near_spellings(self, kind: RequestKind, near_keys: Sequence[str]) -> dict[str, Counter[str]]:
        found = self._ask_all(Custodian.near_spellings, kind=kind, near_keys=near_keys).values()
        return {key: sum((Counter(alike.get(key, {})) for alike in found), Counter()) for key in near_keys}

    def try_removal(self, selectors: Collection[Selector], own: Removal) -> Removal:
        """`own` is the same removal from the coordinator's public records."""
        found: dict[str, Removal] = self._ask_all(Custodian.try_removal, selectors=frozenset(selectors))
        return Removal(
            self.roster.data(own.data, {name: removal.data for name, removal in found.items()}),
            sum(removal.records for removal in (own, *found.values())),
            digest_of([removal.digest for removal in (own, *found.values())]),
        )

    def erase(self, requests: Sequence[Request], named: Sequence[Mapping[str, str]] = ()) -> list[list[Document]]:
        """Erase these and all earlier requests at every site. Returns the statements on each, as it is `named`."""
        ids = [request.id for request in requests]
        orders = self._orders([*self._erased, *requests])
        found = self._ask_all(Custodian.erase, orders=orders, vouch_for=ids)
        statements = [_statements(member, found[member.name], named) for member in self.roster.present]
        vars(self).pop("statuses", None)
        if behind := [name for name, status in self.statuses.items() if status.is_behind]:
            raise SiteFailed(f"The site {behind[0]} has erased, and still finds erased data in its stores.")
        return [[of_site[place] for of_site in statements] for place in range(len(named))]

    def selector_of(self, member: Member) -> Selector:
        return Selector(RequestKind.CLIENT, self._workspace.pseudonym(RequestKind.CLIENT, member.name))

    @property
    def _erased(self) -> list[Request]:
        return self._workspace.ledger.requests(*ERASED_STATES)

    def _orders(self, requests: Sequence[Request]) -> list[Order]:
        filed = {request_id: event.detail for request_id, event in self._workspace.ledger.request_events("filed")}
        return [
            Order(
                request_id,
                selector,
                {key: filed[request_id][key] for key in ("same", "near") if key in filed[request_id]},
            )
            for request_id, selector in {request.id: request.selector for request in requests}.items()
        ]

    def _ask_all(self, call: Callable[..., Any], **values: Any) -> dict[str, Any]:
        return self._caller.ask(call.__name__, call, {member.name: values for member in self.roster.present})

    def _note_silence(self, names: Sequence[str]) -> str:
        members = [self.roster.member(name) for name in names]
        save_roster(
            self._workspace,
            self.roster.with_members(*(replace(m, silent_since=m.silent_since or now()) for m in members)),
        )
        return silence_in_words(names, self._workspace.ledger.requests(RequestState.OPEN))


def _updated(member: Member, status: SiteStatus) -> Member:
    if status.key != member.key:
        raise SiteFailed(
            f"The site {member.name} has another signing key than its card named. "
            "If its operator confirms the change, add its new card with `rescind site add`."
        )
    if member.ingestion not in status.ingestions:
        raise InputError(
            f"The site {member.name} has lost records that it once added, so a request could miss what the model has "
            "learned. Its operator must restore its newest backup. Otherwise, "
            f"`rescind site remove {member.name}`, and let it join again under a new name."
        )
    if status.records < 0:
        raise bad_reply(member.name, "describe", "its count of records is negative")
    member = replace(member, ingestion=status.ingestions[-1], refuses=status.refuses, silent_since=None)
    return member if status.is_behind else replace(member, data=status.data, records=status.records)


def _statements(member: Member, texts: Sequence[str], named: Sequence[Mapping[str, str]]) -> list[Document]:
    try:
        pairs = [(parse(text), request) for text, request in zip(texts, named, strict=True)]
    except ValueError:
        raise bad_reply(member.name, "erase", "it lacks a statement") from None
    for statement, request in pairs:
        error = statement_error(statement, request, PublicKey(member.key))
        if error or (statement["site"], statement.get("key")) != (member.name, member.key):
            raise bad_reply(member.name, "erase", f"its statement {error or 'names another site'}")
    return [statement for statement, _ in pairs]
