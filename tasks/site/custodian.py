"""A site's side of an erasure. It files each order in its own ledger, and purges its stores as any workspace does."""

import json
import shutil
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import date

from ...backends import versioning
from ...backends.ledger.ledger import Fact
from ...backends.site_files import policy_of
from ...backends.sites.protocol import Custodian
from ...domain.batching import Matches
from ...domain.deadlines import Regime
from ...domain.lifecycle import Transition
from ...domain.receipts.documents import signed
from ...domain.receipts.site_statements import site_statement
from ...domain.requests import Request, RequestKind, RequestState, Selector
from ...domain.sites import OperationKind, Order, Removal, SiteStatus
from ...service.near_spellings import stored_alike
from ...service.receipts import named_in_statements
from ...service.spellings import SHOWN_DIGITS
from ..context import Run
from ..purge.purge import purge, purge_stores, stage_retained_data, stage_without
from ..purge.store import Purge
from ..purge.stored_data import with_stored_records
from ..purge.stores import stores
from ..purge.verify import anything_is_back


@dataclass(frozen=True)
class SiteCustodian(Custodian):
    run: Run

    def describe(self, erased: Sequence[Order]) -> SiteStatus:
        run, filed = self.run, self._filed()
        ingestion, records = run.sites.manifest.ingestion, run.sites.match({one.selector for one in erased}).records
        is_unfinished = run.ledger.requests(RequestState.OPEN) or versioning.was_interrupted(run.workspace)
        return SiteStatus(
            key=run.workspace.signing_key().public.text,
            ingestions=[*ingestion.grown_from, ingestion.id],
            data=run.sites.digest,
            records=sum(sum(store.split_counts().values()) for store in run.sites.stores),
            refuses=list(map(OperationKind, policy_of(run.workspace).refuse)),
            back=[order.request for order in erased if records[order.selector]],
            # A finding can name a file, so only the store's name leaves.
            findings=[store.name for store in stores(run) if any(store.find())],
            has_unfiled_orders=bool(is_unfinished) or any((one.request, one.selector) not in filed for one in erased),
        )

    def match(self, selectors: frozenset[Selector], held: frozenset[Selector]) -> Matches:
        return self.run.sites.match(selectors, held)

    def near_spellings(self, kind: RequestKind, near_keys: Sequence[str]) -> Mapping[str, Mapping[str, int]]:
        return stored_alike(self.run.workspace, kind, near_keys)

    def try_removal(self, selectors: frozenset[Selector]) -> Removal:
        try:
            return stage_without(self.run, selectors)[1]
        finally:
            shutil.rmtree(self.run.workspace.staging, ignore_errors=True)

    def erase(self, orders: Sequence[Order], vouch_for: Sequence[str]) -> Sequence[str]:
        run = self.run
        self._file(orders)
        run.ledger.remember(Fact.DATA_OBJECT, versioning.object_ids(run.sites.shards))
        purge.fn(run, stage_retained_data.fn(run, run.ledger.requests(RequestState.OPEN)))
        if anything_is_back(run) or versioning.was_interrupted(run.workspace):
            back = with_stored_records(run, run.ledger.requests())
            purge_stores(run, Purge("Erase what has come back", stage_retained_data.fn(run, back)))
            run.ledger.annotate(back, "erased_again", {"data_after": run.sites.digest})
        filed, selectors = self._filed(), {order.request: order.selector for order in orders}
        return [self._statement(filed[request_id, selectors[request_id]]) for request_id in vouch_for]

    def _file(self, orders: Sequence[Order]) -> None:
        """A filed order keeps the person out of later additions, even if the site holds nothing of them now."""
        ledger, filed, today = self.run.ledger, self._filed(), date.today()
        new = {(one.request, one.selector): one for one in orders if (one.request, one.selector) not in filed}.values()
        records = self.run.sites.match({order.selector for order in new}).records
        with ledger.transaction():
            for order in new:
                shown = order.selector.key[:SHOWN_DIGITS]
                request = Request(
                    "", order.selector, shown, RequestState.OPEN, Regime.GDPR, today, today, reference=order.request
                )
                request = ledger.add_request(request, order.spelling_keys)
                ledger.move([request], Transition.COMMIT_WITHOUT_MODEL, records={request.id: records[order.selector]})

    def _filed(self) -> dict[tuple[str | None, Selector], Request]:
        return {(request.reference, request.selector): request for request in self.run.ledger.requests()}

    def _statement(self, request: Request) -> str:
        workspace, site = self.run.workspace, str(self.run.sites.manifest.ingestion.site)
        purged = next(event for event in self.run.ledger.events(request) if event.what == Transition.PURGE)
        named = named_in_statements(workspace, str(request.reference), request.selector)
        statement = site_statement(site, named, request.records or 0, str(request.data_erased_on), purged.detail)
        return json.dumps(signed(workspace.signing_key(), statement))
