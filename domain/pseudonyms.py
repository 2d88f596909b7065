"""Keyed pseudonyms: what stands for an identity everywhere outside the data shards."""

import hmac
import re
import unicodedata
from dataclasses import dataclass, field
from itertools import product

_DRESSED_NUMBER = re.compile(r"""="([-+]?[0-9]+)"|'?([-+]?[0-9]+)(?:\.0+)?""")
_EMAIL_ADDRESS = re.compile(r"[^@ ]+@[^@ ]+")


@dataclass(frozen=True)
class Pseudonymiser:
    key: bytes = field(repr=False)

    def __call__(self, kind: str, value: str) -> str:
        """128 bits of HMAC-SHA-256. The kind is mixed in, so subject `7` and record `7` cannot be linked."""
        return hmac.digest(self.key, f"{kind}\0{canonical(value)}".encode(), "sha256")[:16].hex()


def canonical(value: str) -> str:
    """One spelling for ids that look the same, or a record with a no-break space would escape its owner's request."""
    return unicodedata.normalize("NFC", " ".join(value.split()))


def identity(value: str) -> str:
    """One spelling for ids that are always the same person: an e-mail address in any case, and a dressed-up number."""
    value = canonical(value)
    if number := _DRESSED_NUMBER.fullmatch(value):
        return number[1] or number[2]
    return value.lower() if _EMAIL_ADDRESS.fullmatch(value) else value


def usual_spellings(value: str) -> set[str]:
    """The ways in which this id is most often written. A pseudonym can be recognised only by trying them."""
    plain = identity(value)
    if _DRESSED_NUMBER.fullmatch(plain):
        return {value, plain, f"{plain}.0", f'="{plain}"', f"'{plain}"}
    if not _EMAIL_ADDRESS.fullmatch(plain):
        return {value, plain}
    cases = ({part, part.upper(), part.title(), part.capitalize()} for part in plain.split("@"))
    return {value, *map("@".join, product(*cases))}
