"""File again the requests that were closed after the backup from which a ledger was restored."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import date
from typing import Any

from ..backends.receipt_files import with_earlier_keys
from ..backends.workspace import Workspace
from ..domain import schema
from ..domain.deadlines import Regime
from ..domain.errors import CheckFailed
from ..domain.goals import Goal
from ..domain.manifest import Manifest
from ..domain.receipts.checks import check
from ..domain.receipts.documents import Verifier
from ..domain.receipts.statements import is_statement
from ..domain.requests import Request, RequestKind, RequestState, Selector


@dataclass(frozen=True)
class Refiled:
    filed: list[Request]
    by_hand: list[str]
    """The receipts' ids of requests for a keyword, which their pseudonym cannot give back."""


def refile(workspace: Workspace, documents: Sequence[tuple[str, Any]], key: Verifier | None = None) -> Refiled:
    """`documents` are receipts and exports of this workspace. A request that the ledger has is left as it is.

    `key` is for a backup that is older than the present signing key. It must name the backup's key as an earlier one.
    """
    own = workspace.public_keys()
    keys = with_earlier_keys(key, [document for _, document in documents]) if key else own
    # Another workspace's pseudonyms would match nothing here, and be answered with "nothing was held".
    if own.current not in (keys.current, *keys.earlier):
        raise CheckFailed("Nothing was filed. That key does not name this workspace's key as an earlier one.")
    if errors := check(documents, keys).errors:
        raise CheckFailed(f"Nothing was filed. {errors[0]}")
    receipts = [receipt for _, document in documents for receipt in document.get("receipts", [document])]
    receipts = [receipt for receipt in receipts if not is_statement(receipt)]
    ledger, filed, by_hand = workspace.ledger, [], []
    with ledger.transaction():
        known = {_pseudonymous(workspace, request.selector) for request in ledger.requests() if _stands(request)}
        for receipt in receipts:
            facts, dates = receipt["request"], receipt["dates"]
            if (selector := Selector(RequestKind(facts["kind"]), facts["pseudonym"])) in known:
                continue
            known.add(selector)
            if selector.kind is RequestKind.CLASS and not _has_labels(workspace):
                by_hand.append(facts["id"])
                continue
            received, due = (date.fromisoformat(dates[name]) for name in ("received", "due"))
            request = Request(
                "", selector, selector.key[:12], RequestState.OPEN, Regime(facts["regime"]), received, due
            )
            request = ledger.add_request(replace(request, goal=Goal(facts["goal"]), extended=facts["extended"]))
            filed += ledger.annotate([request], "refiled", {"was": facts["id"]})
    return Refiled(filed, by_hand)


def _has_labels(workspace: Workspace) -> bool:
    return schema.LABEL in Manifest.read(workspace.shards).ingestion.roles


def _stands(request: Request) -> bool:
    return request.state not in (RequestState.REFUSED, RequestState.UNMATCHED)


def _pseudonymous(workspace: Workspace, selector: Selector) -> Selector:
    """The selector as a receipt gives it."""
    return Selector(selector.kind, workspace.pseudonym(selector.kind, selector.key)) if selector.keyword else selector
