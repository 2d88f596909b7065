"""Build the retained data, and delete every stored copy of the rest."""

from collections import Counter
from collections.abc import Collection, Sequence
from typing import Any

from ...backends.sites import Sites
from ...backends.validation.retained import validate_retained
from ...domain.keyed import digest_of
from ...domain.lifecycle import Transition
from ...domain.progress import progress
from ...domain.requests import Request, Selector, id_ranges
from ...domain.sites import Removal
from ..context import Run, step, tell
from .store import Purge, Staged
from .stores import stores


@step
def stage_retained_data(run: Run, requests: Sequence[Request]) -> Staged | None:
    """Build and validate the data without the requests' records, beside the stored data. None if there are none."""
    if not requests:
        return None
    progress.info("Building and validating the retained data")
    return Staged(requests, *stage_without(run, {request.selector for request in requests}))


def stage_without(run: Run, selectors: Collection[Selector]) -> tuple[Sites, Removal]:
    sites, replies = run.sites.stage(selectors)
    removed, rewritten = validate_retained(replies, selectors), sum(not reply.is_untouched for reply in replies)
    tell(f"Rewrote {rewritten} of {len(replies)} shards without {len(removed):,} records, and validated the result.")
    removal = Removal(sites.digest, len(removed), digest_of(removed))
    return sites, run.remote.try_removal(selectors, removal) if run.remote else removal


@step
def purge(run: Run, retained: Staged | None) -> None:
    """Put the retained data in place, purge every store, and only then mark the requests' data erased."""
    if retained is None:
        return
    progress.info("Purging the data")
    ids = {request.id for request in retained.requests}
    detail = purge_stores(run, Purge(f"Erase the data of {id_ranges(ids)}", retained))
    run.ledger.move([request for request in run.ledger.requests() if request.id in ids], Transition.PURGE, detail)
    files = "; ".join(f"{store}: {count:,}" for store, count in detail["files_deleted"].items())
    tell(f"Purged the data of {id_ranges(ids)}. Files deleted, by store: {files}.")


def purge_stores(run: Run, purge: Purge) -> dict[str, Any]:
    """Returns what a receipt says of the purge."""
    deleted, not_reached = Counter(), []
    for store in stores(run):
        deleted.update(store.purge(purge))
        not_reached += store.not_reached()
    return {"files_deleted": dict(deleted), "data_after": run.data_digest, "not_reached": not_reached}
