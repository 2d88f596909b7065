"""A site's signed statement of what it deleted. A receipt carries one from each site."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from .documents import FORMAT_VERSION, Document, Verifier, signed_bytes

FORMAT_KEY = "site_statement_format"
UNCONFIRMED = (
    "The site {} left without erasing its data, so its own copy was not searched, and is not confirmed deleted."
)
_STATEMENT = (
    "This site deleted its records of this request, if it had any, from its stored data, from every older version of "
    "that data and from its caches."
)
_NEVER_REACHED = "The file or system that the site's data came from, the site's backups, and freed disk blocks."


def site_statement(site: str, request: Mapping[str, str], records: int, day: str, purge: Mapping[str, Any]) -> Document:
    """`request` has the coordinator's id, kind and pseudonym, and `purge` is what the site's ledger says of it."""
    return {
        FORMAT_KEY: FORMAT_VERSION,
        "site": site,
        "request": dict(request),
        "records": records,
        "date": day,
        "data_after": purge["data_after"],
        "files_deleted": purge["files_deleted"],
        "statement": _STATEMENT,
        "not_reached": [_NEVER_REACHED, *purge["not_reached"]],
    }


def statement_error(statement: Any, request: Mapping[str, Any], key: Verifier) -> str | None:
    match statement:
        case {
            "site_statement_format": 1,
            "site": str(),
            "request": dict(named),
            "records": int(records),
            "date": str(),
            "not_reached": list(),
        } if records >= 0:
            if not key.verifies(statement.get("signature"), signed_bytes(statement)):
                return "is not signed with that site's key"
            if any(named.get(name) != request.get(name) for name in ("id", "kind", "pseudonym")):
                return "is about another request"
            return None
    return "is incomplete"


@dataclass(frozen=True)
class SiteKeys:
    read: Callable[[str], Verifier]
    """Reads the key that a statement names."""
    known: Mapping[str, Verifier] = field(default_factory=dict)
    """The keys that the checker got from the sites themselves."""

    def errors(self, receipt: Document) -> Iterator[str]:
        for site, statement in _by_site(receipt):
            key = self.known.get(site) or self.read(str(statement.get("key")))
            if error := statement_error(statement, receipt["request"], key):
                yield f"the statement of the site {site} {error}."

    def caveats(self, receipt: Document) -> Iterator[str]:
        if unknown := [site for site, _ in _by_site(receipt) if site not in self.known]:
            yield f"That these sites own the keys that their statements name: {', '.join(unknown)}. See --site-key."


def sites_of(receipt: Document) -> list[str]:
    return [site for site, _ in _by_site(receipt)] if isinstance(receipt.get("sites"), list) else []


def _by_site(receipt: Document) -> list[tuple[str, Document]]:
    statements = (one if isinstance(one, dict) else {} for one in receipt.get("sites", ()))
    return [(str(statement.get("site")), statement) for statement in statements]
