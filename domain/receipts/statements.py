"""The answer to a request that matched nothing. It is signed like a receipt, and is no part of the chain."""

from collections.abc import Sequence
from datetime import date

from ..requests import Request
from .compose import NEAR_SPELLINGS
from .documents import FORMAT_VERSION, Document
from .site_statements import UNCONFIRMED

FORMAT_KEY = "statement_format"
NOTHING_HELD = "nothing_held"
_STATEMENT = "When the workspace's stored data was searched, it held no record under this id, so nothing was erased."
_NOT_SEARCHED = (
    "Only the id was looked for. Records of the same person under another id, or a mention in another person's record, "
    "would not be found. Neither would the source file, backups, or what a pretrained model has learned."
)


def nothing_held(
    request: Request,
    pseudonym: str,
    searched: date,
    data: str | None,
    near_spellings: int,
    unsearched: Sequence[str] = (),
) -> Document:
    """`data` is the digest of the data that was searched, and `unsearched` are sites that left with theirs."""
    dates = {"received": request.received, "due": request.due, "searched": max(searched, request.received)}
    return {
        FORMAT_KEY: FORMAT_VERSION,
        "request": {
            "id": request.id,
            "kind": request.kind.value,
            "pseudonym": pseudonym,
            "regime": request.regime.value,
            "near_spellings": near_spellings,
        },
        "dates": {name: day.isoformat() for name, day in dates.items()},
        "data": data,
        "finding": NOTHING_HELD,
        "statement": _STATEMENT,
        "limits": [
            *[NEAR_SPELLINGS.format(near_spellings)] * bool(near_spellings),
            *map(UNCONFIRMED.format, unsearched),
            _NOT_SEARCHED,
        ],
    }


def is_statement(document: object) -> bool:
    return isinstance(document, dict) and FORMAT_KEY in document
