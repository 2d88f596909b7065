"""Files that a request's records shared, byte for byte, with records that stay."""

from collections.abc import Sequence

from ...algorithms.federation.deletion import leaving_files, records_with_files
from ...domain.requests import COPIES_FOUND, Request
from ..context import Run


def record_copies(run: Run, requests: Sequence[Request]) -> None:
    """Call while the requests' records are still stored."""
    selectors = {request.selector for request in requests}
    leaving = [pair for pairs in run.everywhere(leaving_files, selectors=selectors) for pair in pairs]
    if not leaving:
        return
    holders: dict[str, set[str]] = {}
    for pairs in run.everywhere(records_with_files, names={name for _, name in leaving}, leaving=selectors):
        for name, record in pairs:
            holders.setdefault(name, set()).add(record)
    shared = [(selector, name) for selector, name in leaving if name in holders]
    with run.ledger.transaction():
        known = {request_id for request_id, _ in run.ledger.request_events(COPIES_FOUND)}
        for request in requests:
            records = {record for selector, name in shared if selector == request.selector for record in holders[name]}
            if records and request.id not in known:
                run.ledger.change_request(request, COPIES_FOUND, {"records": sorted(records)})
