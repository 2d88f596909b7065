"""The folders of a coordinator's sites. Each site searches and purges its own stores, and signs for it."""

from collections.abc import Iterator
from dataclasses import replace

from ...backends.site_files import save_roster
from ...domain.requests import id_ranges
from ...domain.sites import SITE_STATEMENTS, Role
from ...service.receipts import named_in_statements
from .store import RUN_ERASE, Purge, Store


class SiteFolders(Store):
    name = "sites"
    roles = (Role.COORDINATOR,)
    # A site has signed before a request can close, and a reviewer's decision must not wait for one that is offline.
    waits_for_release = True

    def find(self) -> Iterator[str]:
        erased = {request.id for request in self.run.ledger.snapshot().erased}
        for name, status in self.run.remote.statuses.items() if self.run.remote else ():
            if back := erased.intersection(status.back):
                yield f"The site {name} holds records of {id_ranges(back)}. {RUN_ERASE}"
            elif status.is_behind:
                where = ", ".join(status.findings)[:200] or "its ledger"
                yield f"The site {name} has an erasure to finish in: {where}. {RUN_ERASE}"

    def purge(self, purge: Purge) -> dict[str, int]:
        if (remote := self.run.remote) is None:
            return {}
        remote.catch_up()
        # Those that are erased again have their statements, and the sites have just caught up on them.
        open_ids = {request.id for request in self.run.ledger.requests() if request.is_committed}
        requests = [one for one in (purge.retained.requests if purge.retained else ()) if one.id in open_ids]
        if not requests:
            return {}
        statements = remote.erase(
            requests, [named_in_statements(self.workspace, one.id, one.selector) for one in requests]
        )
        roster, counts = remote.roster, {request.id: request.records or 0 for request in self.run.ledger.requests()}
        gone = {remote.selector_of(member): member for member in roster.unconfirmed}
        own = self.run.sites.match(gone).records
        for request, of_request in zip(requests, statements, strict=True):
            unconfirmed = counts[request.id] - own[request.selector] if request.selector in gone else 0
            detail = {"statements": of_request, "unconfirmed": [member.name for member in gone.values()]}
            self.run.ledger.annotate([request], SITE_STATEMENTS, detail | {"records": unconfirmed})
        served = (replace(gone[one.selector], records=0) for one in requests if one.selector in gone)
        save_roster(self.workspace, roster.with_members(*served))
        return {}
