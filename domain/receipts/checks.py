"""Check receipts with nothing but a public key: signatures, certificates and the chain."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any

from ..certificates import Certificate, Descent, recompute
from ..errors import InputError, suggest
from ..guarantees import GuaranteeKind
from .consistency import ROUTES, contradictions
from .documents import FORMAT_VERSION, NO_MODEL, Document, Keyring, Verifier, digest, signed_bytes
from .site_statements import SiteKeys, sites_of
from .statements import FORMAT_KEY, is_statement

_SIGNERS_WORD = (
    "That the deletions, dates, hashes and audits are as stated. The signature shows only who stated them.",
    "That the key is the organisation's. Get it from them, and never from a receipt.",
)
_UNCHECKED_BY_KIND = {
    GuaranteeKind.EXACT: "That an exact model is what a fresh run gives. That needs the data.",
    GuaranteeKind.CERTIFIED: "That a certificate's inputs describe the real training, and that its noise was added.",
    GuaranteeKind.EMPIRICAL: "Anything about an empirical model. Such a guarantee has no proof to work out again.",
}


@dataclass(frozen=True)
class Checked:
    """One receipt. What it says is given only if its signature holds."""

    source: str
    errors: Sequence[str]
    request: str | None = None
    sequence: int | None = None
    guarantee: str | None = None
    recomputed: Mapping[str, float] | None = None
    """The figures of a certificate that holds: its epsilon, delta and sigma, and the sensitivity and least_sigma."""
    caveats: Sequence[str] = ()


@dataclass(frozen=True)
class Findings:
    receipts: Sequence[Checked]
    chain_errors: Sequence[str]
    not_checked: Sequence[str]

    @property
    def errors(self) -> list[str]:
        return [
            *(f"{receipt.source}: {error}" for receipt in self.receipts for error in receipt.errors),
            *self.chain_errors,
        ]


@dataclass(frozen=True, order=True)
class _Link:
    sequence: int
    digest: str
    previous: Any = field(compare=False)
    request: str = field(compare=False)


def check(
    documents: Sequence[tuple[str, Any]], key: Verifier, *, whole: bool = False, site_keys: SiteKeys | None = None
) -> Findings:
    """`documents` are receipts and exports, each with the name of its source. Together they must leave no gap.

    `whole` says that they are the chain from its start.
    """
    checked, links, errors, exports = [], set(), [], []
    named = set[str]()
    for source, document in documents:
        is_export = isinstance(document, dict) and "export_format" in document
        listed = _listed(source, document) if is_export else [(source, document)]
        results = [_check_receipt(name, receipt, key, site_keys) for name, receipt in listed]
        own_links = {link for _, link in results if link}
        checked += [result for result, _ in results]
        links |= own_links
        if is_export:
            exports.append(document.get("key"))
            errors += [f"{source}: {error}" for error in _export_errors(document, own_links, key)]
        named |= {name for _, receipt in listed for name in sites_of(receipt)}
    for name in sorted({*site_keys.known} - named if site_keys else ()):
        hint = f" {suggest(name, named)}" if named else ""
        errors.append(f"A key was given for the site {name}, and no receipt has its statement.{hint}")
    kinds = {receipt.guarantee for receipt in checked}
    unchecked = [*_SIGNERS_WORD, *(text for kind, text in _UNCHECKED_BY_KIND.items() if kind in kinds)]
    unchecked += dict.fromkeys(caveat for receipt in checked for caveat in receipt.caveats)
    if exports:
        unchecked.append("Receipts issued after the export.")
        if key.text not in exports:
            unchecked.append("The export's date. An earlier key signed it, so ask for a new one.")
    elif whole:
        unchecked.append("That the ledger was not put back to an older copy of itself.")
    elif links:
        earlier = f"before number {min(links).sequence} or " * (min(links).sequence > 1)
        unchecked.append(f"The chain {earlier}after number {max(links).sequence}. An export holds all of it.")
    return Findings(checked, [*errors, *_chain_errors(sorted(links), whole)], unchecked)


def _listed(source: str, export: Document) -> list[tuple[str, Any]]:
    _require_format(source, export, "export_format")
    if not isinstance(receipts := export.get("receipts"), list):
        raise InputError(f"{source} has no list of receipts. Make an export with `rescind receipt export`.")
    return [(f"{source}, entry {number}", receipt) for number, receipt in enumerate(receipts, 1)]


def _require_format(source: str, document: Any, name: str) -> None:
    if isinstance(document, list):
        raise InputError(f"{source} is not a receipt, but a list. Check each receipt in a file of its own.")
    if not isinstance(document, dict) or name not in document:
        raise InputError(f"{source} is not a receipt: it has no {name}. `rescind receipt show ID --json` prints one.")
    if document[name] != FORMAT_VERSION:
        raise InputError(
            f"{source} has {name} {document[name]!r}, and this version of Rescind reads {FORMAT_VERSION}. "
            "Upgrade Rescind, or get the file again."
        )


def _check_receipt(
    source: str, receipt: Any, key: Verifier, site_keys: SiteKeys | None
) -> tuple[Checked, _Link | None]:
    _require_format(source, receipt, FORMAT_KEY if is_statement(receipt) else "receipt_format")
    message = signed_bytes(receipt)
    if error := _signature_error(receipt, message, key):
        return Checked(source, [error]), None
    match receipt:
        case {"request": {"id": str(request)}, "finding": str(finding)} if is_statement(receipt):
            return Checked(source, [], request, guarantee=finding), None
        case {
            "sequence": int(sequence),
            "previous": str() | None as previous,
            "request": {"id": str(request)},
            "guarantee": {"kind": str(kind)} as guarantee,
            "earlier_steps": list(),
        } if sequence > 0 and (previous is None) == (sequence == 1):
            errors, numbers, caveats = list(_claim_errors(receipt)), None, ()
            if kind == GuaranteeKind.CERTIFIED and not errors:
                again = recompute(guarantee)
                numbers = {name: guarantee[name] for name in ("epsilon", "delta", "sigma")}
                numbers |= {"sensitivity": again.sensitivity, "least_sigma": again.least_sigma}
                caveats = tuple(_caveats(Certificate.from_json(guarantee), receipt["method"]))
            if site_keys:
                errors += site_keys.errors(receipt)
                caveats += tuple(site_keys.caveats(receipt))
            elif receipt.get("sites"):
                caveats += ("The signatures of the sites' statements.",)
            link = _Link(sequence, digest(message), previous, request)
            return Checked(source, errors, request, sequence, kind, numbers, caveats), link
    return Checked(source, ["it is signed, but lacks its place in the chain, its request or its guarantee."]), None


def _caveats(certificate: Certificate, method: str) -> Iterator[str]:
    if method not in ROUTES:
        yield "That a plug-in's method takes the route that its certificate proves."
    if any(isinstance(route, Descent) and route.trained_in == "unstated" for route in certificate.releases):
        yield (
            "Rounding errors, which a certificate without `trained_in` leaves out. A softmax head was then trained in "
            "single precision, so a sensitivity below about 0.001 may be understated, and ε with it."
        )


def _signature_error(document: Document, message: bytes, key: Verifier) -> str | None:
    key = key.key_of(document) if isinstance(key, Keyring) else key
    if key.verifies(document.get("signature"), message):
        return None
    if document.get("key") != key.text:
        return "the signature does not hold. It names another key than the one given."
    return "the signature does not hold. It was changed after it was signed."


def _claim_errors(receipt: Document) -> Iterator[str]:
    if receipt["guarantee"]["kind"] == NO_MODEL:
        if receipt.get("model") or receipt["earlier_steps"]:
            yield "it says that there was no model, and names one."
        return
    before = earlier_certificate = None
    for step in (*receipt["earlier_steps"], receipt):
        match step:
            case {"model": {"version": int(number)}, "guarantee": {"kind": kind}} if kind in list(GuaranteeKind):
                certificate = None
                # A certified step from a weaker model keeps its certificate under "step".
                for claim in (step["guarantee"], step["guarantee"].get("step")):
                    if isinstance(claim, dict) and claim.get("kind") == GuaranteeKind.CERTIFIED:
                        if not (errors := recompute(claim).errors):
                            certificate = Certificate.from_json(claim)
                            errors = list(contradictions(certificate, step, earlier_certificate))
                        yield from (f"the certificate of version {number} does not hold: {error}" for error in errors)
                earlier_certificate = certificate
                if kind == GuaranteeKind.CERTIFIED and before == GuaranteeKind.EMPIRICAL:
                    yield f"version {number} is called certified, and starts from a model that is only empirical."
                before = kind
            case _:
                yield f"a step lacks its model, or a guarantee of a known kind ({', '.join(GuaranteeKind)})."


def _export_errors(export: Document, links: set[_Link], key: Verifier) -> Iterator[str]:
    head = {name: value for name, value in export.items() if name != "receipts"}
    if error := _signature_error(head, signed_bytes(head), key):
        yield error
    elif head.get("length") != len(links) or head.get("last") != (max(links).digest if links else None):
        yield f"its chain had {head.get('length')} receipts, and it does not hold just those ({len(links)} are sound)."


def _chain_errors(links: Sequence[_Link], whole: bool) -> Iterator[str]:
    if whole and links and links[0].sequence > 1:
        yield f"The chain has a gap: it starts at number {links[0].sequence}."
    for before, after in pairwise(links):
        first, last = before.sequence + 1, after.sequence - 1
        if after.sequence == before.sequence:
            yield f"Two different receipts are number {after.sequence} of the chain."
        elif first <= last:
            missing = f"number {first} is" if first == last else f"numbers {first} to {last} are"
            yield f"The chain has a gap: {missing} missing."
        elif after.previous != before.digest:
            yield f"The chain is broken: number {after.sequence} does not hold the hash of number {before.sequence}."
    for request, count in Counter(link.request for link in links).items():
        if count > 1:
            yield f"{request} has {count} different receipts."
