"""Issue the receipts of requests as they close, and read them back. Loads no heavy library."""

from collections.abc import Sequence
from dataclasses import asdict, replace
from datetime import date
from itertools import takewhile

from ..backends.keys.signing import PublicKey
from ..backends.ledger import Ledger
from ..backends.ledger.ledger import Event, now
from ..backends.workspace import Workspace
from ..domain.errors import CheckFailed, InputError
from ..domain.gate import Verdict
from ..domain.params.service import IssuerParams
from ..domain.receipts.checks import Findings, check
from ..domain.receipts.compose import COPIES, REGISTERED_LOCK, Models, Purge, compose
from ..domain.receipts.documents import Chain, Document, Verifier, signed
from ..domain.receipts.site_statements import SiteKeys
from ..domain.receipts.statements import nothing_held
from ..domain.requests import COPIES_FOUND, Request, RequestState, Selector, id_ranges
from ..domain.sites import SITE_STATEMENTS
from ..domain.versions import FORGET_LOCK, Status, Version
from .lineage import local_day
from .near_spellings import open_near_spellings

_WHY_NONE = {
    RequestState.OPEN: "Run `rescind erase`.",
    RequestState.HELD: "Its data is being kept.",
    RequestState.REFUSED: "Nothing was erased.",
    RequestState.UNMATCHED: "It matched no stored record, so nothing was erased.",
    RequestState.DATA_ERASED: "Its data is purged, and it waits for a new champion: see `rescind status`.",
}


def issue_receipts(workspace: Workspace, closed: Sequence[Request], issuer: IssuerParams) -> None:
    """Call inside the transaction that closes the requests, so that each gets exactly one."""
    if not closed:
        return
    ledger = workspace.ledger
    chain, models = (
        Chain(workspace.signing_key(), ledger.last_receipt()),
        replace(_models(workspace), issuer=asdict(issuer)),
    )
    histories, near = ledger.histories(closed), open_near_spellings(ledger)
    for request in closed:
        purge = replace(_purge(histories[request.id], models), near_spellings=sum(near.get(request.id, {}).values()))
        ledger.add_receipt(
            request, chain.extend(compose(request, _pseudonym(workspace, request.selector), purge, models))
        )


def statement_of(workspace: Workspace, request: Request) -> Document:
    """The signed answer to an unmatched request. It is made from the ledger, and is the same each time."""
    ledger = workspace.ledger
    searched = [event for event in ledger.events(request) if event.what == RequestState.UNMATCHED][-1]
    near = sum(open_near_spellings(ledger).get(request.id, {}).values())
    facts = (
        _pseudonym(workspace, request.selector),
        date.fromisoformat(searched.at[:10]),
        searched.detail.get("data"),
        near,
    )
    statement = nothing_held(request, *facts, searched.detail.get("unsearched", ()))
    return signed(workspace.signing_key(), statement | {"issuer": searched.detail.get("issuer", {})})


def named_in_statements(workspace: Workspace, request_id: str, selector: Selector) -> dict[str, str]:
    return {"id": request_id, "kind": selector.kind.value, "pseudonym": _pseudonym(workspace, selector)}


def _pseudonym(workspace: Workspace, selector: Selector) -> str:
    """A keyword is stored as it was typed, and may be someone's name."""
    return workspace.pseudonym(selector.kind, selector.key) if selector.keyword else selector.key


def receipt_of(ledger: Ledger, request_id: str) -> Document:
    request = ledger.request(request_id)
    if request.state is not RequestState.CLOSED:
        raise InputError(f"{request.id} is {request.state}, so it has no receipt. {_WHY_NONE[request.state]}")
    if (receipt := ledger.receipts(request).get(request.id)) is None:
        raise CheckFailed(f"{request.id} is closed, and its receipt is gone. Restore the ledger from a backup.")
    return receipt


def checked_receipt(workspace: Workspace, request_id: str) -> tuple[Document, str | None]:
    """The receipt, once its signature holds. Without the key it comes with a warning that it was not checked."""
    if (request := workspace.ledger.request(request_id)).state is RequestState.UNMATCHED:
        return statement_of(workspace, request), None
    receipt = receipt_of(workspace.ledger, request_id)
    try:
        key = workspace.public_keys()
    except InputError as error:
        return receipt, f"This receipt was not checked. {error}"
    if errors := check([(f"The ledger's receipt of {request_id}", receipt)], key, site_keys=SiteKeys(PublicKey)).errors:
        raise CheckFailed(" ".join(errors))
    return receipt, None


def check_ledger(workspace: Workspace, key: Verifier | None = None, site_keys: SiteKeys | None = None) -> Findings:
    """Check the whole chain, and that the closed requests, and no others, have their receipts in it."""
    return _read_and_check(workspace, key or workspace.public_keys(), site_keys)[1]


def export_chain(workspace: Workspace) -> Document:
    key, keys = workspace.signing_key(), workspace.public_keys()
    receipts, findings = _read_and_check(workspace, keys)
    if findings.errors:
        raise CheckFailed(f"The ledger's chain is damaged, so it is not exported. {findings.errors[0]}")
    return Chain(key, receipts[-1] if receipts else None).export(receipts, now(), keys.to_json())


def _read_and_check(
    workspace: Workspace, key: Verifier, site_keys: SiteKeys | None = None
) -> tuple[list[Document], Findings]:
    ledger = workspace.ledger
    with ledger.transaction():
        receipts, closed = ledger.receipts(), {request.id for request in ledger.requests(RequestState.CLOSED)}
    documents = [(f"the ledger's {name}", receipt) for name, receipt in receipts.items()]
    findings = check(documents, key, whole=True, site_keys=site_keys or SiteKeys(PublicKey))
    sound = {name for name, checked in zip(receipts, findings.receipts, strict=True) if checked.request == name}
    errors = list(findings.chain_errors)
    if lacking := closed - sound:
        errors.append(f"Closed, and without a sound receipt in the ledger: {id_ranges(lacking)}.")
    if surplus := receipts.keys() - closed:
        errors.append(f"Not closed, and yet with a receipt in the ledger: {id_ranges(surplus)}.")
    return list(receipts.values()), replace(findings, chain_errors=errors)


def _models(workspace: Workspace) -> Models:
    ledger = workspace.ledger
    snapshot = ledger.snapshot()
    versions = snapshot.versions
    stored = {folder.name for folder in workspace.versions.glob("*")}
    kept_state = {number: _kept_state(workspace, one) for number, one in versions.items() if one.token in stored}
    if (champion := snapshot.champion) is None:
        return Models(versions, None, None, None, kept_state)
    promotion = [event for event in ledger.events(champion) if event.what == Status.CHAMPION][-1]
    accepted_because = {
        version.number: event.detail["reason"]
        for version in versions.values()
        if version.verdict is Verdict.INCONCLUSIVE
        for event in ledger.events(version)
        if event.what == Status.CHAMPION
    }
    return Models(versions, champion, local_day(promotion.at), promotion.detail["by"], kept_state, accepted_because)


def _kept_state(workspace: Workspace, version: Version) -> list[str]:
    has_state = workspace.state_folder(version.token).exists()
    state = [kept for kept in version.kept_state if has_state and kept != FORGET_LOCK]
    if (lock := workspace.lock_file(version.token)).exists():
        state.append(FORGET_LOCK)
    elif (workspace.model_folder(version.token) / lock.name).exists():
        state.append(REGISTERED_LOCK)
    return state


def _purge(events: Sequence[Event], models: Models) -> Purge:
    earlier = list(takewhile(lambda event: event.what != RequestState.DATA_ERASED, events))
    purged, *later = events[len(earlier) :]
    # The step that committed to the erasure knew the data as it was.
    began = [event for event in earlier if event.what in ("unlearned", "resolved")][-1].detail
    before = models.versions[began["version"]].data_before if "version" in began else began.get("data_before")
    made = {event.detail["version"] for event in later if event.what == "unlearned"}
    copies = [COPIES.format(len(event.detail["records"])) for event in earlier if event.what == COPIES_FOUND]
    detail = purged.detail
    sites = next((event.detail for event in reversed(earlier) if event.what == SITE_STATEMENTS), None)
    not_reached = [*copies, *detail["not_reached"]]
    return Purge(before, detail["data_after"], detail["files_deleted"], made, not_reached, sites=sites)
